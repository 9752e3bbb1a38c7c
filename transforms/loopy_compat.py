"""All that the project takes from loopy's inner modules, which change between its releases.

Every other file uses only `loopy`'s top level, so this is the one to check against a new version.
"""

# ruff: noqa: F401

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from io import StringIO

import loopy as lp
import loopy.schedule
from loopy.codegen import CodeGenerationState, PreambleInfo, SeenFunction
from loopy.codegen.result import CodeGenerationResult, process_preambles
from loopy.diagnostic import AutomaticTestFailure, ExpressionToAffineConversionError
from loopy.isl_helpers import duplicate_axes, static_max_of_pw_aff
from loopy.kernel.array import (
    ArrayBase,
    FixedStrideArrayDimTag,
    SeparateArrayArrayDimTag,
    VectorArrayDimTag,
    get_strides,
)
from loopy.kernel.data import (
    GroupInameTag,
    HardwareConcurrentTag,
    Iname,
    InameImplementationTag,
    LocalInameTag,
    UnrollTag,
)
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
    Reduction,
    ResolvedFunction,
    SubstitutionMapper,
    UncachedWalkMapper,
    WalkMapper,
    aff_from_expr,
    get_dependencies,
    guarded_pwaff_from_expr,
    pw_aff_to_expr,
    set_to_cond_expr,
    simplify_using_aff,
    simplify_via_aff,
)
from loopy.target import DummyHostASTBuilder
from loopy.target.c import POD, CExpression, CFamilyASTBuilder, ScopingBlock
from loopy.target.c.codegen.expression import CExpressionToCodeMapper, ExpressionToCExpressionMapper
from loopy.target.cuda import CUDACASTBuilder, ExpressionToCudaCExpressionMapper
from loopy.target.opencl import ExpressionToOpenCLCExpressionMapper, OpenCLCASTBuilder
from loopy.translation_unit import CallablesInferenceContext
from loopy.type_inference import TypeReader
from loopy.types import LoopyType

#: Two threads would put back each other's streams.
_CONSOLE = threading.RLock()


def with_ids(ids: Iterable[str]) -> MatchExpressionBase:
    """The `within=` of a loopy transform that applies to just these instructions."""
    return Or(tuple(map(Id, ids)))


@contextmanager
def ignoring_loopy_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lp.LoopyWarning)
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="loopy")
        yield


@contextmanager
def without_loopys_prompt() -> Iterator[None]:
    """loopy's scheduler prints and waits for a key on Ctrl-C, and if it finds no schedule."""
    with _CONSOLE:
        names = vars(loopy.schedule)
        before = names["ScheduleDebugger"], names.get("print", print)
        names["ScheduleDebugger"] = partial(before[0], interactive=False)
        # Not by redirecting the output, which would take that of other threads too.
        names["print"] = partial(print, file=StringIO())
        try:
            yield
        finally:
            names["ScheduleDebugger"], names["print"] = before


@contextmanager
def without_loopys_console() -> Iterator[None]:
    """loopy also prints each kernel that fails a check."""
    with without_loopys_prompt(), redirect_stdout(StringIO()):
        yield
