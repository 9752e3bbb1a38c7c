"""Sums over all pairs in linear time, to a tolerance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError, warn_caller
from kernelgen.execution.bound import Binding, Bound
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_number
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.execution.workspace import to_host
from kernelgen.interop.dask import Client
from kernelgen.interop.scipy import Product
from kernelgen.ir.dtypes import SINGLE
from kernelgen.ir.plan import Plan, shape_of
from kernelgen.operator import Arguments
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.fmm import plans
from kernelgen.particles.fmm.accuracy import SETUP
from kernelgen.particles.fmm.layout import Direct
from kernelgen.particles.fmm.problem import Problem
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.arguments.inputs import PairInputs, interaction_of
from kernelgen.particles.operators.arguments.vectors import read_vectors
from kernelgen.particles.operators.p2p import P2P
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request

_MOST_DIMENSIONS = 3
_LOOSEST, TIGHTEST, _TIGHTEST_IN_SINGLE = 1e-2, 1e-12, 1e-5
#: The keyword by which an example asks for a tree. No formula's text can have it as a name.
_INSIST = "insist on a tree"


def as_tolerance(value: object, advice: str = "") -> float:
    number = as_number(value, "tolerance")
    if isinstance(number, complex) or not TIGHTEST <= number <= _LOOSEST:
        raise InputError(f"tolerance must be from {TIGHTEST} to {_LOOSEST}, not {value!r}{advice}")
    return number


class BoundFMM(Bound):
    """What `FMM.bind` returns: a sum that lacks only its strengths, and knows its error."""

    @property
    def error(self) -> float:
        """The relative 2-norm error of the worst kernel with random strengths, at some targets.

        It is 0 for a direct sum.
        """
        return float(self._scope.scalars[SETUP].error)

    @property
    def method(self) -> str:
        """How the sum is done: "fmm" or "direct"."""
        return "direct" if isinstance(self._scope.scalars[SETUP].layout, Direct) else "fmm"


class FMM(P2P):
    """The sum of `P2P`, by the fast multipole method: to a tolerance, in time linear in the points.

    It is called as `P2P` is. A kernel is a function of x - y, or a sum of such functions times
    factors that depend on the target alone or on the source alone, as a double layer is. Where a
    kernel does not factor or compress, the sum is direct and a `RuntimeWarning` says why. Where a
    direct sum is cheaper, it is used without a word.

    Args:
        kernels: A `Kernel` in 1 to 3 dimensions, or a list of kernels of one dimension.
        tolerance: The most that each kernel's result may err by, in the relative 2-norm, with
            strengths of random sign. It is from 1e-12 to 1e-2, and at least 1e-5 in float32.
        exclude_self: Whether target i leaves out source i, or source `target_to_source[i]`.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule` for the near field, or "cpu" or "gpu" for the defaults of
            that kind.

    Raises:
        InputError: An argument is not one of these. A call also raises it if its tree meets a
            coordinate that is not finite, or if its precision cannot give the tolerance.

    >>> import numpy as np
    >>> import kernelgen as kg
    >>> points = np.random.default_rng(0).random((50_000, 2))
    >>> bound = kg.FMM(kg.laplace(2), tolerance=1e-6, device="cpu").bind(points, points)
    >>> bound.method, bound.error < 1e-6, bound(np.ones(50_000)).shape
    ('fmm', True, (50000,))
    """

    _bound_type = BoundFMM
    _takes_batches = _takes_long_vectors = False

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        tolerance: float = 1e-6,
        *,
        exclude_self: bool = False,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(
            kernels, exclude_self=exclude_self, device=device, dtype=dtype, schedule=schedule
        )
        if (dim := self._interaction.dim) > _MOST_DIMENSIONS:
            raise InputError(f"FMM works in 1 to {_MOST_DIMENSIONS} dimensions, not {dim}; use P2P")
        self._tolerance = as_tolerance(tolerance, "; P2P is exact to rounding")
        self._check_precision(self._dtype)

    def _check_precision(self, real_dtype: np.dtype | None) -> None:
        if (
            real_dtype is not None
            and real_dtype == SINGLE
            and self._tolerance < _TIGHTEST_IN_SINGLE
        ):
            raise InputError(
                f"float32 cannot give a tolerance of {self._tolerance:g}; ask for "
                f"{_TIGHTEST_IN_SINGLE:g} or more, or pass dtype='float64'"
            )

    def _constructor_call(self) -> Arguments:
        kernels, options = super()._constructor_call()
        return kernels, {"tolerance": self._tolerance} | options

    def _summing(self, kernels: Sequence[Kernel], exclude_self: bool) -> P2P:
        if interaction_of(kernels).is_long:
            return super()._summing(kernels, exclude_self)
        options: Any = self._inherited() | {"exclude_self": exclude_self}
        return FMM(kernels if kernels[1:] else kernels[0], self._tolerance, **options)

    def _pairs(
        self,
        call: CallArrays,
        targets: ArrayLike,
        sources: ArrayLike,
        values: dict[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> PairInputs:
        insists = values.pop(_INSIST, False)
        pairs = super()._pairs(call, targets, sources, values, parameters)
        pairs.insists_on_tree = insists
        return pairs

    def _problem(self, pairs: PairInputs, is_bound: bool) -> Problem:
        self._check_precision(pairs.call.result_real_dtype)
        return Problem(
            pairs.call.real_dtype,
            pairs.interaction,
            pairs.exclusion,
            self._tolerance,
            pairs.are_same,
            tuple(pairs.parameters.items()),
            is_bound,
            pairs.insists_on_tree,
        )

    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        plan_of = plans.bound_plan if is_bound else plans.whole_plan
        return plan_of(self._problem(pairs, is_bound), strengths)

    def _binding(self, call: CallArrays, /, *arguments: Any, **keywords: Any) -> Binding:
        binding = super()._binding(call, *arguments, **keywords)
        problem = self._problem(binding.details, is_bound=True)
        setup = [*binding.geometry.setup, plans.binding_setup(problem)]
        return binding._replace(geometry=replace(binding.geometry, setup=setup))

    def _call(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        out: ArrayLike = None,
        progress: ProgressOption = None,
        client: Client = None,
    ) -> list[ArrayLike]:
        if client is not None:
            # A worker's targets are not the sources, and not in the caller's order.
            targets, sources, strengths = arguments
            x, y = (
                read_vectors(CallArrays(), points, name, self._interaction.dim)
                for points, name in ((targets, "targets"), (sources, "sources"))
            )
            if self._exclude_self and keywords["target_to_source"] is None:
                own = np.arange(shape_of(x)[0])
                keywords["target_to_source"] = np.where(own < shape_of(y)[0], own, -1)
            if targets is sources:
                arguments = (*x,) if isinstance(x, tuple) else x[:], sources, strengths
        return super()._call(arguments, keywords, out, progress, client)

    def _swapped(
        self, targets: ArrayLike, sources: ArrayLike, keywords: dict[str, Any]
    ) -> Product | None:
        if (listed := keywords.get("target_to_source")) is None:
            return super()._swapped(targets, sources, keywords)
        listed = to_host(listed, "target_to_source")
        (leaving,) = np.nonzero(listed >= 0)
        if len(np.unique(listed[leaving])) < len(leaving):
            remark = "FMM: the adjoint is summed directly, because targets leave out one source"
            warn_caller(remark, RuntimeWarning)
            return None
        count = shape_of(read_vectors(CallArrays(), sources, "sources", self._interaction.dim))[0]
        inverse = np.full(count, -1)
        inverse[listed[leaving]] = leaving
        transposed = self._summing([self._kernels[0]._swapped(transpose=True)], exclude_self=True)
        keywords = keywords | {"target_to_source": inverse}
        return transposed._product(transposed.bind(sources, targets, **keywords))

    def _example(self) -> Arguments:
        arguments, keywords = super()._example()
        return arguments, keywords | {_INSIST: True}

    def _workload(self, kind: str) -> Arguments:
        return self._example_of(*[2**20 if kind == "gpu" else 2**16] * 2)
