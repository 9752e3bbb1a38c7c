"""Direct sums, and other reductions, over all pairs of targets and sources."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.interop.dask import Client
from kernelgen.interop.scipy import Product
from kernelgen.ir.plan import Plan
from kernelgen.operator import Arguments
from kernelgen.particles.builders import plans
from kernelgen.particles.builders.extremes import REDUCTIONS
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.builders.totals import Strengths
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.all_pairs import AllPairs
from kernelgen.particles.operators.inputs import PairInputs
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request


class P2P(AllPairs):
    """u[i] = sum over j of G(x[i], y[j]) q[j], for one kernel or for a list of them in one pass.

    Args:
        kernels: A `Kernel`, or a list of kernels of one dimension.
        exclude_self: Whether target i leaves out source i, or source `target_to_source[i]`.
        reduction: "sum", "min", "max", "argmin", "argmax" or "logsumexp".
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        InputError: An argument is not one of these.

    >>> import kernelgen as kg
    >>> potential = kg.P2P(kg.Kernel("1/r", dim=2))
    >>> potential([[0.0, 0.0]], [[3.0, 4.0], [0.0, 2.0]], [10.0, 1.0]).round(12)
    array([2.5])
    """

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        *,
        exclude_self: bool = False,
        reduction: str = "sum",
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule, exclude_self)
        if not isinstance(reduction, str) or reduction not in REDUCTIONS:
            raise InputError(f"reduction must be one of {', '.join(REDUCTIONS)}, not {reduction!r}")
        self._reduction, self._kind = reduction, REDUCTIONS[reduction]
        self._is_differentiable = self._kind.is_differentiable
        if not self._kind.is_linear and any(len(kernel.shape) == 2 for kernel in self._kernels):
            raise InputError(f"{reduction} takes one formula or a column of them, and no matrix")

    def _constructor_call(self) -> Arguments:
        kernels, options = super()._constructor_call()
        return kernels, (
            {} if self._reduction == "sum" else {"reduction": self._reduction}
        ) | options

    def __call__(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        strengths: ArrayLike = None,
        *,
        strengths_each: Sequence[ArrayLike] | None = None,
        target_to_source: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        client: Client = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return the result at each target, or a tuple of results for a list of kernels.

        A result is (m,) for one formula, and (m, a) for a column of a formulas or an a x b matrix.
        With k right-hand sides it has one more axis, of length k.

        Args:
            targets: (m, dim) points, or a tuple with an (m,) array for each axis.
            sources: (n, dim) points, or such a tuple.
            strengths: (n,), or (n, b) for a matrix kernel, with one more axis for k right-hand
                sides. By default all are 1.
            strengths_each: In their place, a list with the strengths of each kernel.
            target_to_source: (m,) indices of the sources to leave out, with -1 for none.
            parameters: The formula's parameters and per-point data, by name.
            out: An array to overwrite with the result, or a list of them.
            client: A Dask client, whose workers then share the targets.
            progress: False to show no bar in a long call.
            **values: The parameters and per-point data, by keyword.

        Raises:
            InputError: A shape is wrong, or a parameter is missing or unknown.
            DeviceError: No device fits, or one failed.
        """
        values["target_to_source"] = target_to_source
        arguments = targets, sources, strengths, strengths_each, values, parameters
        may_differentiate = out is None and client is None and self._is_differentiable
        if may_differentiate and arrays.has_derivatives((*arguments, progress)):
            from kernelgen.particles.derivatives.autograd import call_with_derivatives

            progress = self._own_progress(progress, values)
            return self._returned(call_with_derivatives(self, *arguments, progress))
        values["strengths_each"], values["parameters"] = strengths_each, parameters
        return self._returned(self._call(arguments[:3], values, out, progress, client))

    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        name, kind = self._reduction, self._kind
        is_complex = any(pairs.interaction.is_complex) or any(s.is_complex for s in strengths)
        if is_complex and not kind.is_linear:
            raise InputError(f"{name} needs real values; take Abs or re of the kernel")
        if not kind.takes_strengths and any(given.array is not None for given in strengths):
            raise InputError(f"{name} takes no strengths; use source_data for weights")
        spec = SumSpec(pairs.call.real_dtype, pairs.interaction, strengths, pairs.exclusion, name)
        return plans.sum_plan(spec, pairs.per_target, pairs.per_source)

    def _result_type(self, pairs: PairInputs, is_complex: bool) -> np.dtype:
        return self._kind.index_dtype or super()._result_type(pairs, is_complex)

    def _example_of(self, n_targets: int, n_sources: int) -> Arguments:
        arguments, keywords = super()._example_of(n_targets, n_sources)
        unweighted = {"parameters": keywords["parameters"]}
        return arguments, keywords if self._kind.takes_strengths else unweighted

    def _check_linear(self, method: str) -> None:
        if not self._kind.is_linear:
            raise InputError(
                f"{method} needs reduction='sum', since {self._reduction} is not linear"
            )

    def _swapped(
        self, targets: ArrayLike, sources: ArrayLike, keywords: dict[str, Any]
    ) -> Product | None:
        if keywords.get("target_to_source") is not None:
            return None
        transposed = self._summing(self._kernels[0]._swapped(transpose=True), self._exclude_self)
        return transposed._product(transposed.bind(sources, targets, **keywords))

    def _summing(self, kernel: Kernel, exclude_self: bool) -> "P2P":
        """The sum of another kernel, by the same method and with the same options."""
        options: Any = self._options() | {"device": self._device}
        return P2P(kernel, exclude_self=exclude_self, **options)
