"""The integral of a kernel times a density over a curve: on the curve, near it and far from it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.bound import Binding, Bound
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.inspection import verify
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.execution.workspace import fetch_from
from kernelgen.interop.scipy import linear_operator
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import Add, Plan, Scratch, Source, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.operator import Arguments, Operator
from kernelgen.particles.boundaries.curves.curve import Curve, as_pairs, epsilon_of
from kernelgen.particles.boundaries.upsampling import Upsampling
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.kernels import symbols
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.all_pairs import times_columns, transposed_product
from kernelgen.particles.operators.arguments.examples import example_call
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.particles.operators.arguments.vectors import read_vectors
from kernelgen.particles.operators.qbx import QBX
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_SIDES = {"interior": (-1,), "exterior": (1,), "average": (-1, 1)}
_OTHER_SIDE = {"centers": "other_centers"}
_MOST_NODES = 1024
#: A target within this many roundings of the curve is on it.
_ROUNDINGS = 8


class LayerPotential(Operator):
    """u(x) = the integral of G(x, y) density(y) over the curve, by QBX of the given order.

    Args:
        kernel: A `Kernel` in 2 dimensions. The curve supplies its normals.
        curve: A smooth `Curve` of n nodes.
        order: The order of the expansions, from 0 to 64.
        upsampling: The density is interpolated to so many times the curve's nodes. By default
            that is as many as keep the quadrature's error near rounding.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        InputError: An argument is not one of these, or no expansions fit beside the curve.

    >>> import numpy as np, kernelgen as kg
    >>> circle = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=10)
    >>> double_layer = kg.LayerPotential(kg.laplace(2).double_layer(), circle, order=4)
    >>> double_layer(np.ones(80), targets=[[0.3, 0.2]]).round(8)
    array([-1.])
    """

    def __init__(
        self,
        kernel: Kernel,
        curve: Curve,
        order: int,
        *,
        upsampling: int | None = None,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        if not isinstance(kernel, Kernel) or kernel.dim != 2 or not isinstance(curve, Curve):
            raise InputError("LayerPotential takes one Kernel in 2 dimensions, and then a Curve")
        self._kernel, self._curve, self._radii = kernel, curve, curve._radii()
        super().__init__(device, dtype, schedule)
        self._qbx = QBX(kernel, order)
        self._names, self._order, self._factor = self._qbx._names, order, upsampling
        self._fine = curve.upsampled(self._enough(order) if upsampling is None else upsampling)
        self._upsampling = Upsampling(curve, self._fine)

    def _constructor_call(self) -> Arguments:
        factor = {} if self._factor is None else {"upsampling": self._factor}
        return (self._kernel, self._curve), {"order": self._order} | factor | self._options()

    def _enough(self, order: int) -> int:
        """The upsampling at which Gauss's rule resolves the nearest expansion's last term."""
        lengths = self._curve._lengths()
        longest = np.maximum(lengths, np.maximum(np.roll(lengths, 1), np.roll(lengths, -1)))
        height = float(np.min(2 * self._radii / longest))
        for factor in range(1, _MOST_NODES // self._curve.order + 1):
            n, terms = 2 * factor * self._curve.order, order + 1
            growth = terms * math.log(max(n * height / math.hypot(1, height), terms)) - math.lgamma(
                terms + 1
            )
            if growth - n * math.asinh(height) < math.log(1e-13):
                return factor
        raise self._curve._refusal(
            "the curve bends too sharply, or comes too near itself, for its panels; use more"
        )

    def __call__(
        self,
        /,
        density: ArrayLike,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return the potential at the curve's n nodes, or at m targets. It is shaped as by `P2P`.

        Args:
            density: Its values at the nodes, with no weights: (n,), or (n, b) for a matrix kernel,
                with one more axis for several densities.
            side: On the curve, the limit from the "interior" or "exterior", or their "average".
            targets: (m, 2) points anywhere. By default they are the nodes.
            parameters: The formula's parameters and per-point data, by name.
            out: An array to overwrite with the result.
            progress: False to show no bar in a long call.
            **values: The parameters and per-point data, by keyword.

        Raises:
            InputError: A shape is wrong, or a parameter is missing or unknown.
        """
        values |= {"targets": targets, "parameters": parameters}
        return self._call((density, side), values, out, progress)[0]

    def bind(
        self,
        /,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Bound:
        """Keep the geometry on the device, and return a function of the density alone.

        The arguments and errors are those of a call. It computes in the operator's `dtype`, or
        else in float64.
        """
        return Bound(self, (side,), {"targets": targets, "parameters": parameters, **values})

    def as_linear_operator(
        self,
        /,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> LinearOperator:
        """Return `bind` as a SciPy `LinearOperator`, from density to potential, both flat."""
        bound = self.bind(side, targets=targets, parameters=parameters, **values)
        pairs, shape = bound._binding.details, (len(self._curve.nodes), *self._kernel.shape[1:])

        def transposed(vectors: np.ndarray) -> np.ndarray:
            call = bound._call.at_same_precision()
            plan = self._over_sides(pairs, transposed_product(pairs, call, vectors))
            fine = bound._run(call, plan)[0].reshape(pairs.n_sources, -1)
            coarse = self._upsampling.transposed(fine, self._weights(pairs))
            return coarse.reshape(math.prod(shape), vectors.shape[1])

        return linear_operator(
            (pairs.matrix_shapes()[0][0], math.prod(shape)),
            number_type(pairs.call.result_real_dtype, pairs.interaction.is_complex[0]),
            partial(times_columns, bound, shape),
            transposed,
        )

    def _plan(
        self,
        call: CallArrays,
        /,
        density: ArrayLike,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Plan:
        density = self._read_density(call, density)
        pairs = self._pairs(call, side, targets, values, parameters)
        return self._sum_plan(pairs, call, density, is_bound=False).after(self._geometry(pairs))

    def _binding(
        self,
        call: CallArrays,
        /,
        side: str,
        targets: ArrayLike,
        parameters: Mapping[Any, Any] | None,
        **values: Any,
    ) -> Binding:
        pairs = self._pairs(call, side, targets, values, parameters)
        checks = self._qbx._checks(pairs)
        checks += [replace(c, views=_OTHER_SIDE) for c in checks if _has_two_sides(pairs)]

        def plan(call: CallArrays, density: ArrayLike, each: object) -> Plan:
            if density is None or each is not None:
                raise InputError("a bound layer potential takes one density, as its first argument")
            return self._sum_plan(pairs, call, self._read_density(call, density), is_bound=True)

        return Binding(replace(self._geometry(pairs), setup=checks), plan, details=pairs)

    def _read_density(self, call: CallArrays, value: ArrayLike) -> Source:
        density = call.array(value, "density")
        expected = (len(self._curve.nodes), *self._kernel.shape[1:])
        if density.shape[: len(expected)] != expected or density.ndim > len(expected) + 1:
            raise InputError(
                f"density has shape {density.shape}, and must have shape {expected}, with one row "
                "for each of the curve's nodes"
            )
        return density

    def _pairs(
        self,
        call: CallArrays,
        side: str,
        targets: ArrayLike,
        values: dict[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> PairInputs:
        """The geometry of QBX from the fine nodes. It is worked out on the host, in float64."""
        if not isinstance(side, str) or side not in _SIDES:
            raise InputError(f"side must be 'interior', 'exterior' or 'average', not {side!r}")
        call.fix_precision()
        curve, named = self._curve, {str(key): value for key, value in (parameters or {}).items()}
        for name, width in self._kernel._declared.source_data:
            holder = named if name in named else values
            if name in self._kernel._declared.integers:
                raise InputError(f"a layer potential interpolates {name}, which so cannot be int")
            if name in holder:
                data = fetch_from(call, read_vectors(call, holder[name], name, width))
                holder[name] = self._upsampling.on_host(data, name)
            elif name == symbols.SOURCE_NORMALS:
                values[name] = self._fine.normals
        if targets is not None:
            points, centers = self._placed(*_read_targets(targets), _SIDES[side])
        else:
            if symbols.TARGET_NORMALS in dict(self._kernel._declared.target_data).keys() - named:
                values.setdefault(symbols.TARGET_NORMALS, curve.normals)
            steps = np.repeat(self._radii, curve.order)[:, None] * curve.normals
            points, centers = curve.nodes, [curve.nodes + sign * steps for sign in _SIDES[side]]
        if values.setdefault("centers", centers[0]) is not centers[0]:
            raise InputError("a layer potential places its own centres; QBX takes centers=")
        pairs = self._qbx._pairs(call, points, self._fine.nodes, values, named)
        if centers[1:]:
            pairs.floats["other_centers"] = centers[1]
        return pairs

    def _weights(self, pairs: PairInputs) -> np.ndarray:
        return self._fine.weights / (1 + _has_two_sides(pairs))

    def _geometry(self, pairs: PairInputs) -> Plan:
        tables = self._upsampling.geometry(pairs.call.real_dtype, self._weights(pairs))
        return tables.after(pairs.geometry())

    def _sum_plan(
        self, pairs: PairInputs, call: CallArrays, density: Source, is_bound: bool
    ) -> Plan:
        columns, is_complex = self._kernel.shape[1:], density.dtype.kind == "c"
        sides = density.shape[1 + len(columns) :]
        strengths = (Strengths(0, math.prod(sides), is_complex),)
        plan = self._qbx._steps(pairs, strengths, is_bound)
        dtype = number_type(call.real_dtype, is_complex or pairs.interaction.is_complex[0])
        plan.outputs = {"result0": ((pairs.n_targets, *self._kernel.shape[:1], *sides), dtype)}
        plan = self._over_sides(pairs, plan)
        read = number_type(call.real_dtype, is_complex)
        plan.steps = [*self._upsampling.steps(density.shape, read), *plan.steps]
        plan.inputs = {"density": (density, read)}
        return plan

    @staticmethod
    def _over_sides(pairs: PairInputs, plan: Plan) -> Plan:
        """The plan with its one output summed over the sides."""
        ((name, layout),) = plan.outputs.items()
        one_side = replace(plan, inputs={}, outputs={})
        steps: list[Step] = [one_side]
        if _has_two_sides(pairs):
            other = replace(one_side, views=_OTHER_SIDE | {name: "other_side"})
            steps += [Scratch({"other_side": layout}), other, Add("other_side", name)]
        return Plan(steps, inputs=plan.inputs, outputs=plan.outputs)

    def _check_independently(
        self, spec: KernelSpec, arguments: verify.KernelArguments, run: verify.Runner
    ) -> None:
        self._qbx._check_independently(spec, arguments, run)

    def _example(self) -> Arguments:
        n, values = len(self._curve.nodes), dict.fromkeys(self._kernel.parameters, 0.3)
        arrays = example_call(self._qbx._interaction, n, n)[2]
        for name in (*values, symbols.SOURCE_NORMALS, symbols.TARGET_NORMALS):
            arrays.pop(name, None)
        density = np.random.default_rng(0).random((n, *self._kernel.shape[1:]))
        return (density,), {"parameters": values | arrays}

    def _placed(
        self, targets: np.ndarray, epsilon: float, signs: tuple[int, ...]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """A near target gets a centre on its own side. A far one is its own: a plain sum."""
        points = targets @ [1, 1j]
        panel, foot, normal = self._curve._project(np.where(np.isfinite(points), points, 0))
        radius, height = self._radii[panel], ((points - foot) * normal.conj()).real
        # Rounding, of the targets or of the curve, must not decide the side.
        rounding = max(epsilon, self._curve._epsilon) * abs(self._curve.nodes).max()
        is_on = abs(height) <= 1e-11 * radius + _ROUNDINGS * rounding
        return targets, [
            as_pairs(
                np.where(
                    abs(points - foot) < radius,
                    foot + np.where(is_on, sign, np.sign(height)) * radius * normal,
                    points,
                )
            )
            for sign in (signs if is_on.any() else signs[:1])
        ]


def _has_two_sides(pairs: PairInputs) -> bool:
    return "other_centers" in pairs.floats


def _read_targets(targets: ArrayLike) -> tuple[np.ndarray, float]:
    """The targets in float64, and the machine epsilon of the type that they came in."""
    call = CallArrays()
    points = read_vectors(call, targets, "targets", 2)
    if any(array.dtype.kind == "c" for _, array in call.inputs):
        raise InputError("targets are complex; pass real coordinates, of shape (n, 2)")
    epsilon = max((epsilon_of(array.dtype) for _, array in call.inputs), default=0)
    return fetch_from(call, points).astype(float), epsilon
