"""What the particle operators share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.bound import Binding, Bound
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.inspection import verify
from kernelgen.execution.targets import Choice
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import Plan, Shape
from kernelgen.ir.spec import KernelSpec
from kernelgen.operator import Arguments, Operator
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.checks.spot_check import check_pairs
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.kernels.symbols import LONGEST_WRITTEN_OUT
from kernelgen.particles.operators.arguments.examples import example_call
from kernelgen.particles.operators.arguments.inputs import PairInputs, interaction_of
from kernelgen.particles.operators.arguments.strengths import read_strengths
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request


class PairOperator(Operator):
    """A plan has two halves: the geometry, which `bind` runs once, and the sum."""

    _bound_type = Bound
    _takes_batches = _takes_long_vectors = False

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        device: Request,
        dtype: DTypeLike | None,
        schedule: Choice,
        exclude_self: bool = False,
    ) -> None:
        super().__init__(device, dtype, schedule)
        self._exclude_self = bool(exclude_self)
        self._is_list = isinstance(kernels, list | tuple)
        self._kernels: list[Kernel] = (
            [*kernels] if isinstance(kernels, list | tuple) else [cast(Kernel, kernels)]
        )
        self._interaction = interaction = interaction_of(self._kernels)
        self._names = interaction.names
        if interaction.is_long and not self._takes_long_vectors:
            raise InputError(
                f"{type(self).__name__} takes points and whole vectors of up to "
                f"{LONGEST_WRITTEN_OUT} components; use P2P"
            )

    def _constructor_call(self) -> Arguments:
        options = {"exclude_self": True} if self._exclude_self else {}
        return (self._kernels if self._is_list else self._kernels[0],), options | self._options()

    def bind(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        *,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Bound:
        """Keep the points on the device, and return a function of the strengths alone.

        Args:
            targets: (m, dim) points.
            sources: (n, dim) points.
            parameters: The formula's parameters and per-point data, by name.
            **values: The same by keyword, and the operator's own keywords, such as `centers`,
                `boxes` or `target_to_source`.

        Raises:
            InputError: An argument is not what a call needs.
        """
        return self._bound_type(self, (targets, sources), {"parameters": parameters, **values})

    def _pairs(
        self,
        call: CallArrays,
        targets: ArrayLike,
        sources: ArrayLike,
        values: dict[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> PairInputs:
        """Check a call's geometry. This takes the operator's own keywords out of `values`."""
        target_to_source = values.pop("target_to_source", None)
        batches = [None if name in self._names else values.pop(name, None) for name in BATCHES]
        arguments = targets, sources, values, parameters
        pairs = PairInputs(call, self._interaction, *arguments, takes_batches=self._takes_batches)
        if batches[0] is not None or batches[1] is not None:
            if not self._takes_batches:
                raise InputError(f"{type(self).__name__} takes no batches; use P2P, or a loop")
            pairs.add_ragged(*batches)
        if self._exclude_self:
            pairs.exclude_self(target_to_source)
        elif target_to_source is not None:
            raise InputError("target_to_source needs an operator with exclude_self=True")
        return pairs

    def _own_keywords(
        self, values: dict[str, Any], parameters: Mapping[Any, Any] | None
    ) -> dict[str, Any]:
        """Take the keywords out of `values` that only this kind of operator has."""
        return {}

    def _geometry(self, pairs: PairInputs, stands_alone: bool) -> Plan:
        """`stands_alone` unless a sum follows at once, which can take over some of its checks."""
        return pairs.geometry()

    @abstractmethod
    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        """The steps that write each kernel's result."""

    def _results(self, g: int, shape: Shape, dtype: np.dtype) -> dict[str, tuple[Shape, np.dtype]]:
        """The outputs for kernel g, whose sum would have this shape and type."""
        return {f"result{g}": (shape, dtype)}

    def _sum_plan(
        self,
        pairs: PairInputs,
        call: CallArrays,
        strengths: ArrayLike,
        strengths_each: Sequence[ArrayLike] | None,
        is_bound: bool = False,
    ) -> Plan:
        kinds, arrays, shapes = read_strengths(
            call, pairs.rows, self._kernels, strengths, strengths_each
        )
        inputs = {
            n: (a, number_type(call.real_dtype, a.dtype.kind == "c")) for n, a in arrays.items()
        }
        outputs: dict[str, tuple[Shape, np.dtype]] = {}
        for g, is_complex in enumerate(pairs.interaction.is_complex):
            dtype = number_type(pairs.call.real_dtype, kinds[g].is_complex or is_complex)
            outputs |= self._results(g, shapes[g], dtype)
        plan = self._steps(pairs, kinds, is_bound)
        plan.inputs, plan.outputs = inputs, outputs
        return plan

    def _plan(
        self,
        call: CallArrays,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        strengths: ArrayLike = None,
        *,
        strengths_each: Sequence[ArrayLike] | None = None,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Plan:
        pairs = self._pairs(call, targets, sources, values, parameters)
        plan = self._sum_plan(pairs, call, strengths, strengths_each)
        return plan.after(self._geometry(pairs, stands_alone=False))

    def _binding(
        self,
        call: CallArrays,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        parameters: Mapping[Any, Any] | None,
        **values: Any,
    ) -> Binding:
        pairs = self._pairs(call, targets, sources, values, parameters)
        geometry = self._geometry(pairs, stands_alone=True)
        return Binding(
            geometry, partial(self._sum_plan, pairs, is_bound=True), self._returned, pairs
        )

    def _returned(self, results: list[ArrayLike]) -> ArrayLike:
        return tuple(results) if self._is_list else results[0]

    def _check_independently(
        self, spec: KernelSpec, arguments: verify.KernelArguments, run: verify.Runner
    ) -> None:
        check_pairs(spec, arguments, run)

    def _example(self) -> Arguments:
        return self._example_of(141, 389)

    def _workload(self, kind: str) -> Arguments:
        return self._example_of(*[2**17 if kind == "gpu" else 2**12] * 2)

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        targets, sources, values = example_call(self._interaction, n_targets, n_sources)
        each = [
            sources[:, :1].reshape(-1, *[1] * len(kernel.shape[1:])) + 0.5 * _ramp(kernel.shape[1:])
            for kernel in self._kernels
        ]
        if len({strengths.shape for strengths in each}) > 1:
            return (targets, sources), {"strengths_each": each, "parameters": values}
        return (targets, sources), {"strengths": each[0], "parameters": values}


def _ramp(shape: tuple[int, ...]) -> np.ndarray | int:
    return np.arange(1, shape[0] + 1) if shape else 1
