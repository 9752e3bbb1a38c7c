"""Quadrature by expansion: sums of Taylor expansions about a centre beside each target."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_count
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.interop.dask import Client
from kernelgen.ir.plan import Plan
from kernelgen.operator import Arguments
from kernelgen.particles.builders import plans
from kernelgen.particles.builders.chunks import Layout
from kernelgen.particles.builders.expansion import may_diverge
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.all_pairs import AllPairs
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request

MAX_ORDER = 64


class QBX(AllPairs):
    """Like `P2P`, but G(x, y) is the Taylor series of G(c + t (x - c), y) in t, to `order`, at 1.

    The result is the limit from the side of the centre c, so a layer potential's jump is in it.

    Args:
        kernels: A `Kernel`, or a list of kernels of one dimension.
        order: The highest power of t, from 0 to 64.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        InputError: An argument is not one of these.

    >>> import kernelgen as kg
    >>> series = kg.QBX(kg.Kernel("1/r", dim=2), order=2)
    >>> series([[0.5, 0.0]], [[1.0, 0.0]], centers=[[0.0, 0.0]]).round(12)  # 1 + 1/2 + 1/4
    array([1.75])
    """

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        order: int,
        *,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule)
        self._interaction = replace(self._interaction, order=as_count(order, "order", 0, MAX_ORDER))

    def _constructor_call(self) -> Arguments:
        kernels, options = super()._constructor_call()
        return kernels, {"order": self._interaction.order} | options

    def __call__(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        strengths: ArrayLike = None,
        *,
        centers: ArrayLike = None,
        strengths_each: Sequence[ArrayLike] | None = None,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        client: Client = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return the sum at each of m targets, about its own one of the (m, dim) `centers`.

        The strengths include the quadrature weights. The other arguments and the result's shape
        are as for `P2P`.

        Raises:
            InputError: A source is so near to a centre that the series diverges, or as for `P2P`.
        """
        values |= {"centers": centers, "strengths_each": strengths_each, "parameters": parameters}
        results = self._call((targets, sources, strengths), values, out, progress, client)
        return self._returned(results)

    def _pairs(
        self,
        call: CallArrays,
        targets: ArrayLike,
        sources: ArrayLike,
        values: dict[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> PairInputs:
        centers = values.pop("centers", None)
        if centers is None:
            raise InputError("QBX needs centers=, with one expansion centre for each target")
        pairs = super()._pairs(call, targets, sources, values, parameters)
        pairs.add_centers(centers)
        return pairs

    def _geometry(self, pairs: PairInputs, stands_alone: bool) -> Plan:
        geometry = pairs.geometry()
        return replace(geometry, setup=self._checks(pairs)) if stands_alone else geometry

    def _checks(self, pairs: PairInputs) -> list[Plan]:
        """Look for sources inside the discs, in a pass of its own."""
        no_kernels = Interaction(pairs.dim, (), (), (), (), order=0)
        spec = SumSpec(pairs.call.real_dtype, no_kernels, (), counts_intruders=True)
        check = plans.sum_plan(spec, Layout(("targets", "centers"), ("sources",)))
        return [check] if may_diverge(self._interaction) else []

    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        # A sum that runs once counts them itself, which costs less than another pass.
        counts = not is_bound and may_diverge(self._interaction)
        spec = SumSpec(pairs.call.real_dtype, pairs.interaction, strengths, counts_intruders=counts)
        return plans.sum_plan(spec, pairs.rows.layout())

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        (targets, sources), keywords = super()._example_of(n_targets, n_sources)
        targets = targets + 1.25
        return (targets, sources), {**keywords, "centers": targets + 0.125}
