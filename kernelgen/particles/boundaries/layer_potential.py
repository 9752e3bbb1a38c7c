"""The integral of a kernel times a density over a boundary: on it, near it and far from it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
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
from kernelgen.interop.scipy import linear_operator
from kernelgen.ir.dtypes import SINGLE, number_type
from kernelgen.ir.plan import Plan, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.operator import Arguments, Operator
from kernelgen.particles.boundaries.boundary import Boundary
from kernelgen.particles.boundaries.curves.curve import Curve
from kernelgen.particles.boundaries.expansions import ByExpansions, Discs
from kernelgen.particles.boundaries.inputs import Densities, LayerInputs, read_densities
from kernelgen.particles.boundaries.method import Method
from kernelgen.particles.boundaries.quadrature.method import ByCorrections
from kernelgen.particles.boundaries.quadrature.singularity import check_smooth
from kernelgen.particles.boundaries.upsampling import upsampled
from kernelgen.particles.kernels import symbols
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.all_pairs import times_columns
from kernelgen.particles.operators.arguments.examples import example_call
from kernelgen.particles.operators.fmm import as_tolerance
from kernelgen.particles.operators.p2p import P2P
from kernelgen.particles.operators.qbx import QBX
from kernelgen.runtime.backend import ArrayLike
from kernelgen.runtime.selection import Request

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_DEFAULT_TOLERANCE, _TIGHTEST_IN_SINGLE = 1e-6, 1e-7
_EACH = "strengths_each"


class LayerPotential(Operator):
    """u(x) = the integral of G(x, y) density(y) over a curve or a surface.

    The time is linear in the nodes and the targets, unless `order` is given.

    Args:
        kernel: A `Kernel` of the boundary's dimension, or a list of them. The boundary supplies
            its normals.
        curve: The boundary: a `Curve` or a `Surface` of n nodes.
        order: In the place of a tolerance, the order of QBX between all pairs, from 0 to 64. That
            needs a smooth closed curve.
        tolerance: The most that the result may err by in the relative 2-norm, from 1e-12 to 1e-2,
            for the density that is a polynomial on each panel. By default 1e-6.
        upsampling: With `order`, the density is interpolated to so many times the curve's nodes.
            By default that is as many as keep the quadrature's error near rounding.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        InputError: An argument is not one of these, or the panels do not suit the method.
        FormulaError: The kernel has a kink, which no tolerance allows.

    >>> import numpy as np, kernelgen as kg
    >>> circle = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=10)
    >>> double_layer = kg.LayerPotential(kg.laplace(2).double_layer(), circle, order=4)
    >>> double_layer(np.ones(80), targets=[[0.3, 0.2]]).round(8)
    array([-1.])
    """

    def __init__(
        self,
        kernel: Kernel | Sequence[Kernel],
        curve: Boundary,
        order: int | None = None,
        *,
        tolerance: float | None = None,
        upsampling: int | None = None,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        _check_kinds(kernel, curve)
        super().__init__(device, dtype, schedule)
        self._boundary, self._order, self._factor = curve, order, upsampling
        if order is None:
            if upsampling is not None:
                raise InputError("upsampling goes with order; a tolerance picks its own")
            self._tolerance = as_tolerance(_DEFAULT_TOLERANCE if tolerance is None else tolerance)
            self._check_precision(self._dtype)
            self._sum: P2P | QBX = P2P(kernel)
            check_smooth(self._sum._interaction)
            curve._check_integrable()
        else:
            is_a_tolerance = isinstance(order, float) and 0 < order < 1
            if tolerance is not None or is_a_tolerance or not isinstance(curve, Curve):
                raise InputError("pass tolerance= alone; order= is for QBX on a smooth curve")
            self._sum = QBX(kernel, order)
            self._discs = Discs(curve, order, upsampling)
        self._names = self._sum._names
        if self._sum._interaction.is_long:
            raise InputError("LayerPotential takes no whole vectors of more than 16 components")

    def _constructor_call(self) -> Arguments:
        method = {"tolerance": self._tolerance} if self._order is None else {"order": self._order}
        factor = {} if self._factor is None else {"upsampling": self._factor}
        kernels = self._sum._constructor_call()[0]
        return (*kernels, self._boundary), method | factor | self._options()

    def _check_precision(self, real_dtype: np.dtype | None) -> None:
        if (
            real_dtype is not None
            and real_dtype == SINGLE
            and self._tolerance < _TIGHTEST_IN_SINGLE
        ):
            raise InputError(
                f"float32 cannot hold a result to {self._tolerance:g}; ask for "
                f"{_TIGHTEST_IN_SINGLE:g} or more, or pass dtype='float64'"
            )

    def __call__(
        self,
        /,
        density: ArrayLike = None,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return the potential at the n nodes, or at m targets. It is shaped as by `P2P`.

        Args:
            density: Its values at the nodes, with no weights: (n,), or (n, b) for a matrix kernel,
                with one more axis for several densities.
            side: On the boundary, the limit from the "interior" or "exterior", or their "average".
            targets: (m, dim) points anywhere. By default they are the nodes.
            parameters: The formula's parameters and per-point data, by name.
            out: An array to overwrite with the result, or a list of them.
            progress: False to show no bar in a long call.
            **values: The parameters and per-point data, by keyword. In the place of `density`,
                `strengths_each` is a list with one for each kernel.

        Raises:
            InputError: A shape is wrong, a parameter is missing or unknown, or the kernel is too
                singular for a target on the boundary.
        """
        values |= {"targets": targets, "parameters": parameters}
        return self._sum._returned(self._call((density, side), values, out, progress))

    def bind(
        self,
        /,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> Bound:
        """Do the work on the geometry once, and return a function of the density alone.

        The arguments and errors are those of a call. The results have the operator's `dtype`, or
        else float64. The function is linear, and the same in every call.
        """
        progress = self._own_progress(progress, values)
        values |= {"targets": targets, "parameters": parameters}
        return Bound(self, (side,), values, progress)

    def matrix(
        self,
        /,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return the dense (a m, b n) matrix, whose product with the flat density is the potential.

        An a x b kernel has a rows for each of m targets and b columns for each of n nodes, point by
        point. The arguments and errors are those of a call, and the type is that of `bind`.
        """
        call, progress = CallArrays(self._dtype, out), self._own_progress(progress, values)
        method = self._method(call, side, targets, values, parameters)
        plan, interaction = method.matrix(), method.pairs.interaction
        for g, rows in enumerate(interaction.kernels):
            shape = method.pairs.n_targets * len(rows), len(self._boundary.nodes) * len(rows[0])
            dtype = number_type(call.real_dtype, interaction.is_complex[g])
            plan.outputs[f"matrix{g}"] = shape, dtype
        return self._sum._returned(self._run(call, plan.after(method.geometry("matrix")), progress))

    def as_linear_operator(
        self,
        /,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> LinearOperator:
        """Return `bind` as a SciPy `LinearOperator` with an adjoint, in the layout of `matrix`.

        Raises:
            InputError: There are several kernels, or as for a call.
        """
        kernel, *others = self._sum._kernels
        if others:
            raise InputError("as_linear_operator needs one kernel; add the kernels, or take each")
        bound = self.bind(side, targets=targets, parameters=parameters, **values)
        pairs, shape = bound._binding.details.pairs, (len(self._boundary.nodes), *kernel.shape[1:])
        return linear_operator(
            (pairs.matrix_shapes()[0][0], math.prod(shape)),
            number_type(pairs.call.result_real_dtype, pairs.interaction.is_complex[0]),
            partial(times_columns, bound, shape),
            partial(_transposed, bound),
        )

    def _method(
        self,
        call: CallArrays,
        side: str,
        targets: ArrayLike,
        values: dict[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> Method:
        interaction, boundary = self._sum._interaction, self._boundary
        inputs = LayerInputs(call, interaction, boundary, side, targets, values, parameters)
        if isinstance(self._sum, QBX):
            return ByExpansions(self._sum, self._discs, inputs)
        self._check_precision(call.result_real_dtype)
        return ByCorrections(self._sum, self._tolerance, inputs)

    def _plan(
        self,
        call: CallArrays,
        /,
        density: ArrayLike = None,
        side: str = "interior",
        *,
        targets: ArrayLike = None,
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Plan:
        each = None if _EACH in self._names else values.pop(_EACH, None)
        densities = read_densities(call, self._boundary, self._sum._kernels, density, each)
        method = self._method(call, side, targets, values, parameters)
        plan = self._sum_plan(method, call, densities, is_bound=False)
        return plan.after(method.geometry("call"))

    def _binding(
        self,
        call: CallArrays,
        /,
        side: str,
        targets: ArrayLike,
        parameters: Mapping[Any, Any] | None,
        **values: Any,
    ) -> Binding:
        method = self._method(call, side, targets, values, parameters)

        def plan(call: CallArrays, density: ArrayLike, each: Sequence[ArrayLike] | None) -> Plan:
            densities = read_densities(call, self._boundary, self._sum._kernels, density, each)
            return self._sum_plan(method, call, densities, is_bound=True)

        return Binding(method.geometry("bind"), plan, self._sum._returned, method)

    def _sum_plan(
        self, method: Method, call: CallArrays, densities: Densities, is_bound: bool
    ) -> Plan:
        plan, pairs = Plan(), method.pairs
        steps: list[Step] = []
        for k, array in enumerate(densities.arrays):
            dtype = number_type(call.real_dtype, array.dtype.kind == "c")
            plan.inputs[f"density{k}"] = array, dtype
            steps += upsampled(f"density{k}", f"strengths{k}", array.shape, dtype)
        for g, (kind, shape) in enumerate(zip(densities.kinds, densities.shapes, strict=True)):
            dtype = number_type(call.real_dtype, kind.is_complex or pairs.interaction.is_complex[g])
            plan.outputs[f"result{g}"] = (pairs.n_targets, *shape), dtype
        plan.steps = [*steps, *method.summing(densities.kinds, plan, is_bound).steps]
        return plan

    def _check_independently(
        self, spec: KernelSpec, arguments: verify.KernelArguments, run: verify.Runner
    ) -> None:
        self._sum._check_independently(spec, arguments, run)

    def _example(self) -> Arguments:
        n, interaction = len(self._boundary.nodes), self._sum._interaction
        values = example_call(interaction, n, n)[2] | dict.fromkeys(interaction.numbers, 0.3)
        for name in (symbols.SOURCE_NORMALS, symbols.TARGET_NORMALS):
            values.pop(name, None)
        random = np.random.default_rng(0)
        each = [random.random((n, *kernel.shape[1:])) for kernel in self._sum._kernels]
        if len({density.shape for density in each}) > 1:
            return (), {_EACH: each, "parameters": values}
        return (each[0],), {"parameters": values}


def _transposed(bound: Bound, vectors: np.ndarray) -> np.ndarray:
    method: Method = bound._binding.details
    return method.transposed(bound, vectors)


def _check_kinds(kernel: Any, boundary: object) -> None:
    kernels = kernel if isinstance(kernel, list | tuple) else [kernel]
    if not (isinstance(boundary, Boundary) and all(isinstance(k, Kernel) for k in kernels)):
        raise InputError(
            "LayerPotential takes a Kernel or a list of them, then a Curve or a Surface"
        )
    if any(k.dim != boundary._panels.dim for k in kernels):
        raise InputError(f"a {boundary._noun} takes a Kernel in {boundary._panels.dim} dimensions")
