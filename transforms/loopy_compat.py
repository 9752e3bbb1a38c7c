"""All that the project takes from loopy's inner modules, which change between its releases.

Every other file uses only `loopy`'s top level, so this is the one to check against a new version.
"""

# ruff: noqa: F401

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import loopy as lp
from loopy.codegen import CodeGenerationState, PreambleInfo, SeenFunction
from loopy.codegen.result import CodeGenerationResult, process_preambles
from loopy.diagnostic import AutomaticTestFailure, ExpressionToAffineConversionError
from loopy.kernel.array import (
    ArrayBase,
    FixedStrideArrayDimTag,
    SeparateArrayArrayDimTag,
    VectorArrayDimTag,
    get_strides,
)
from loopy.kernel.data import HardwareConcurrentTag, Iname, InameImplementationTag, LocalInameTag
from loopy.match import Id, MatchExpressionBase, Or
from loopy.schedule import (
    Barrier,
    CallKernel,
    EnterLoop,
    LeaveLoop,
    RunInstruction,
    gather_schedule_block,
    get_insn_ids_for_block_at,
    get_one_linearized_kernel,
)
from loopy.schedule.tools import get_subkernel_arg_info
from loopy.symbolic import (
    GroupHardwareAxisIndex,
    IdentityMapper,
    Literal,
    LocalHardwareAxisIndex,
    ResolvedFunction,
    SubstitutionMapper,
    UncachedWalkMapper,
    WalkMapper,
    aff_from_expr,
    get_dependencies,
    guarded_pwaff_from_expr,
    simplify_using_aff,
    simplify_via_aff,
)
from loopy.target import DummyHostASTBuilder
from loopy.target.c import POD, CExpression, CFamilyASTBuilder, ScopingBlock
from loopy.target.c.codegen.expression import CExpressionToCodeMapper, ExpressionToCExpressionMapper
from loopy.target.cuda import CUDACASTBuilder, ExpressionToCudaCExpressionMapper
from loopy.target.opencl import ExpressionToOpenCLCExpressionMapper, OpenCLCASTBuilder
from loopy.translation_unit import CallablesInferenceContext
from loopy.types import LoopyType


def with_ids(ids: Iterable[str]) -> MatchExpressionBase:
    """The `within=` of a loopy transform that applies to just these instructions."""
    return Or(tuple(map(Id, ids)))


@contextmanager
def ignoring_loopy_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lp.LoopyWarning)
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="loopy")
        yield
