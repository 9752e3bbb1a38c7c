"""Direct sums, and other reductions, over all pairs of targets and sources."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.interop.dask import Client
from kernelgen.interop.scipy import Product
from kernelgen.ir.plan import Plan, Shape
from kernelgen.operator import Arguments
from kernelgen.particles.builders import plans
from kernelgen.particles.builders.reductions import PUBLIC, REDUCTIONS, ranking
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.all_pairs import AllPairs
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request


class P2P(AllPairs):
    """u[i] = sum over j of G(x[i], y[j]) q[j], for one kernel or for a list of them in one pass.

    Args:
        kernels: A `Kernel`, or a list of kernels of one dimension.
        exclude_self: Whether target i leaves out source i, or source `target_to_source[i]`.
        reduction: "sum", "min", "max", "argmin", "argmax", "logsumexp" or "softmax". With
            ("min", "argmin") or ("max", "argmax"), a kernel's result is a pair of arrays.
        count: How many of the least or the greatest values to keep, up to 128. They are in order,
            along one more axis of the result.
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

    _takes_batches = _takes_long_vectors = _is_differentiable = True

    def __init__(
        self,
        kernels: Kernel | Sequence[Kernel],
        *,
        exclude_self: bool = False,
        reduction: str | tuple[str, str] = "sum",
        count: int | None = None,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(kernels, device, dtype, schedule, exclude_self)
        self._reduction = tuple(reduction) if isinstance(reduction, list) else reduction
        self._count = None if count is None else as_count(count, "count", 1, ranking.MOST_KEPT)
        self._spec_name = _spec_name(self._reduction, self._count)
        self._kind = REDUCTIONS[self._spec_name]
        if not self._kind.is_linear and any(
            len(kernel.shape) == 2 or (kernel.shape and kernel._is_scalar)
            for kernel in self._kernels
        ):
            raise InputError(
                f"{reduction} takes one formula or a short column of them, and no matrix"
            )

    def _constructor_call(self) -> Arguments:
        kernels, options = super()._constructor_call()
        own = {"reduction": self._reduction, "count": self._count}
        return kernels, {k: v for k, v in own.items() if v not in ("sum", None)} | options

    def __call__(
        self,
        /,
        targets: ArrayLike,
        sources: ArrayLike,
        strengths: ArrayLike = None,
        *,
        strengths_each: Sequence[ArrayLike] | None = None,
        target_to_source: ArrayLike = None,
        target_batch: ArrayLike = None,
        source_batch: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        client: Client = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return the result at each target, or a tuple of results for a list of kernels.

        A result is (m,) for one formula, and (m, a) for a column of a formulas or an a x b matrix.
        With k right-hand sides it has one more axis, of length k.

        The points may have batch axes first, which broadcast. Each cloud is then a sum of its own,
        and the strengths, the per-point data and the result have those axes too.

        Args:
            targets: (m, dim) points, or a tuple with an (m,) array for each axis.
            sources: (n, dim) points, or such a tuple.
            strengths: (n,), or (n, b) for a matrix kernel, with one more axis for k right-hand
                sides. By default all are 1.
            strengths_each: In their place, a list with the strengths of each kernel.
            target_to_source: (m,) indices of the sources to leave out, with -1 for none.
            target_batch: (m,) ascending numbers of each target's cloud, for clouds of any sizes.
            source_batch: (n,) such numbers for the sources.
            parameters: The formula's parameters and data, by name.
            out: An array to overwrite with the result, or a list of them.
            client: A Dask client, whose workers then share the targets.
            progress: False to show no bar in a long call.
            **values: The parameters and data, by keyword.

        Raises:
            InputError: A shape is wrong, or a parameter is missing or unknown.
            DeviceError: No device fits, or one failed.
        """
        values["target_to_source"] = target_to_source
        if target_batch is not None or source_batch is not None:
            batches = zip(BATCHES, (target_batch, source_batch), strict=True)
            values |= {name: numbers for name, numbers in batches if numbers is not None}
        arguments = targets, sources, strengths, strengths_each, values, parameters
        return self._called(arguments, out, progress, client)

    def _called(
        self, arguments: tuple[Any, ...], out: ArrayLike, progress: ProgressOption, client: Client
    ) -> ArrayLike:
        strengths_each, values, parameters = arguments[3:]
        if out is None and client is None and arrays.has_derivatives((*arguments, progress)):
            from kernelgen.particles.derivatives.autograd import call_with_derivatives

            progress = self._own_progress(progress, values)
            return self._returned(call_with_derivatives(self, progress, *arguments))
        values["strengths_each"], values["parameters"] = strengths_each, parameters
        return self._returned(self._call(arguments[:3], values, out, progress, client))

    def _steps(self, pairs: PairInputs, strengths: tuple[Strengths, ...], is_bound: bool) -> Plan:
        return plans.sum_plan(self._sum_spec(pairs, strengths), pairs.rows.layout())

    def _sum_spec(self, pairs: PairInputs, strengths: tuple[Strengths, ...]) -> SumSpec:
        name, kind = self._reduction, self._kind
        is_complex = any(pairs.interaction.is_complex) or any(s.is_complex for s in strengths)
        if is_complex and not kind.is_linear:
            raise InputError(f"{name} needs real values; take Abs or re of the kernel")
        if not kind.takes_strengths and any(given.array is not None for given in strengths):
            raise InputError(f"{name} takes no strengths; use source_data for weights")
        if name == "softmax" and any(given.array is None for given in strengths):
            raise InputError("softmax needs strengths, which are the values that it averages")
        return SumSpec(
            pairs.call.real_dtype,
            pairs.interaction,
            strengths,
            pairs.exclusion,
            self._spec_name,
            clouds=pairs.rows.clouds(strengths),
            count=self._count or 1,
        )

    def _results(self, g: int, shape: Shape, dtype: np.dtype) -> dict[str, tuple[Shape, np.dtype]]:
        shape += () if self._count is None else (self._count,)
        return {
            f"{stem}{g}": (shape, np.dtype(np.int64) if name.startswith("arg") else dtype)
            for stem, name in zip(self._kind.stems, self._reductions, strict=True)
        }

    @property
    def _reductions(self) -> tuple[str, ...]:
        """One for each of a kernel's results."""
        return (self._reduction,) if isinstance(self._reduction, str) else self._reduction

    def _returned(self, results: list[ArrayLike]) -> ArrayLike:
        if not isinstance(self._reduction, str):
            results = list(zip(results[::2], results[1::2], strict=True))
        return super()._returned(results)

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
        transposed = self._summing([self._kernels[0]._swapped(transpose=True)], self._exclude_self)
        if BATCHES[0] in keywords.keys() - self._names:
            keywords = keywords | dict(zip(BATCHES, map(keywords.get, BATCHES[::-1]), strict=True))
        return transposed._product(transposed.bind(sources, targets, **keywords))

    def _summing(self, kernels: Sequence[Kernel], exclude_self: bool) -> "P2P":
        """The sum of other kernels, by the same method and with the same options."""
        return self._like(kernels, exclude_self=exclude_self)

    def _like(self, kernels: Sequence[Kernel], **changes: Any) -> "P2P":
        """A direct reduction of other kernels, on the same device. One kernel is no list."""
        return P2P(kernels if kernels[1:] else kernels[0], **P2P._inherited(self) | changes)

    def _inherited(self) -> dict[str, Any]:
        """The options of an operator that serves this one."""
        return self._options() | {"device": self._device, "exclude_self": self._exclude_self}


def _spec_name(reduction: object, count: int | None) -> str:
    if isinstance(reduction, str) and reduction in PUBLIC and count is None:
        return reduction
    names = reduction if isinstance(reduction, tuple) and len(reduction) == 2 else (reduction,)
    if (name := ranking.name_of(list(map(str, names)))) in REDUCTIONS:
        return name
    if isinstance(reduction, str) and reduction in PUBLIC:
        raise InputError(f"count goes with min, max, argmin or argmax, and not with {reduction}")
    raise InputError(
        f"reduction must be one of {', '.join(PUBLIC)}, or ('min', 'argmin') or "
        f"('max', 'argmax'), not {reduction!r}"
    )
