"""Iterate a formula in z and c until the orbit leaves a disc."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import DTypeLike

from kernelgen.errors import FormulaError, InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.execution.workspace import to_host
from kernelgen.fractals import measures
from kernelgen.fractals.convergence import PREVIOUS
from kernelgen.fractals.growth import Z
from kernelgen.fractals.images.pictures import Pictures
from kernelgen.fractals.iteration import EscapeSpec
from kernelgen.fractals.measures import MAX_ITER
from kernelgen.fractals.orbit import BLOCK_STEPS
from kernelgen.fractals.rounds import in_rounds
from kernelgen.fractals.view import Grid, View
from kernelgen.fractals.zoom import deep as zoom
from kernelgen.fractals.zoom.contraction import contraction_of
from kernelgen.interop.dask import Client
from kernelgen.ir import parameters as ir_parameters
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import (
    ChunkAxis,
    Launch,
    Plan,
    Source,
)
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime.backend import Array, ArrayLike
from kernelgen.runtime.selection import Request as DeviceRequest
from kernelgen.symbolic.formula import Formula, as_condition, as_formula, names_in
from kernelgen.transforms.device import LONGEST_AXIS

#: Few orbits repeat themselves in fewer steps, so watching for that would only cost time.
_STEPS_TO_SETTLE = 256

_MISTAKEN = dict.fromkeys("xyZC", "The orbit is z and the point c, with parts re(z) and im(z)")


class EscapeTime(Pictures, Operator):
    """Counts the steps z -> formula(z, c) until |z| > radius, from z = start(c).

    Args:
        formula: One step, as text or sympy, in z and c. Every other name is a parameter.
        start: The first z, as a formula in c. "c" gives a Julia set.
        radius: An orbit that is farther than this from 0 has escaped.
        until: A condition that also ends an orbit, in z, c, the parameters and `previous`, which is
            the z of the step before. "Abs(z - previous) < 1e-9" suits Newton's method.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        FormulaError: A formula cannot be read, or `start` has z in it.
        InputError: Another argument is not one of these.

    >>> import kernelgen as kg
    >>> mandelbrot = kg.EscapeTime("z**2 + c")
    >>> mandelbrot([0, 1, 0.5, 3j], max_iter=50)
    array([50,  3,  5,  1], dtype=int32)
    """

    def __init__(
        self,
        formula: Formula,
        start: Formula = "0",
        radius: float = 2,
        *,
        until: str | sp.Basic | None = None,
        device: DeviceRequest = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(device, dtype, schedule)
        self._formula, self._start = as_formula(formula), as_formula(start)
        if self._start.has(Z):
            raise FormulaError("start is the first z, so it is a formula in c and cannot use z")
        number = checks.as_number(radius, "radius")
        if isinstance(number, complex) or not 0 < number < math.inf:
            raise InputError(f"radius must be a positive, finite number, not {radius!r}")
        self._radius = number
        self._until = None if until is None else as_condition(until)
        tests = [] if self._until is None else [self._until]
        names = names_in([self._formula, self._start]) | (names_in(tests) - {PREVIOUS.name})
        self._names = tuple(sorted(names - {"z", "c"}))

    def __call__(
        self,
        /,
        c: ArrayLike | View,
        max_iter: int = 1000,
        *,
        output: str | Sequence[str] = "count",
        parameters: Mapping[Any, Any] | None = None,
        out: ArrayLike = None,
        client: Client = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> ArrayLike:
        """Return the first n with |z_n| > radius, or `max_iter`, in an int32 array of c's shape.

        Args:
            c: An array of points, of any shape, or a `View`.
            max_iter: The most steps to take.
            output: "count", "smooth" for a continuous count, "distance" for an estimate of the
                distance to the set, "pixel_distance" for that in a view's pixels, or "z" for the
                point at which the count stopped. A list of these gives a list, from one pass.
            parameters: The formula's parameters by name. Arrays of length B among them give B
                results, stacked along a new first axis.
            out: An array to overwrite with the result, or a list with one for each output.
            client: A Dask client, whose workers then share the images or the rows.
            progress: False to show no bar in a long call.
            **values: The parameters by keyword.

        Raises:
            InputError: A parameter is missing, or the view is past a limit of deep zoom.
            FormulaError: The view needs deep zoom, and the formula is not a polynomial in z, c,
                their conjugates and the `Abs` of real values.
        """
        values |= {"output": output, "parameters": parameters}
        results = self._call((c, max_iter), values, out, progress, client)
        return results[0] if isinstance(output, str) else results

    def _constructor_call(self) -> Arguments:
        own = {"start": self._start, "radius": self._radius, "until": self._until}
        defaults = {"start": 0, "radius": 2, "until": None}
        own = {name: value for name, value in own.items() if value != defaults[name]}
        return (self._formula,), own | self._options()

    def _example(self) -> Arguments:
        c = np.add.outer(1j * np.linspace(-1.3, 1.2, 31), np.linspace(-2.1, 1.1, 37))
        return (c,), {"max_iter": 29, "parameters": dict.fromkeys(self._names, 0.3)}

    def _workload(self, kind: str) -> Arguments:
        view = View(-0.5, 3, (4000, 6000) if kind == "gpu" else (400, 600))
        return (view,), {**self._example()[1], "max_iter": 1000}

    def _plan(
        self,
        call: CallArrays,
        /,
        c: ArrayLike | View | Grid,
        max_iter: int = 1000,
        *,
        output: str | Sequence[str] = "count",
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Plan:
        max_iter = checks.as_count(max_iter, "max_iter", 0, MAX_ITER)
        outputs = self._outputs(output, isinstance(c, View))
        values = checks.gather(self._names, values, parameters, _MISTAKEN)
        numbers, batched = _split(call, {name: values[name] for name in self._names})
        where = Grid.of(c) if isinstance(c, View) else c
        where = where if isinstance(where, Grid) else call.array(c, "c")
        spec = self._spec(call.real_dtype, numbers, batched, outputs, where)
        plain = spec if max_iter >= _STEPS_TO_SETTLE else replace(spec, stops_at_cycles=False)
        plan = self._plain_plan(plain, where, max_iter, numbers, batched)
        if not (isinstance(c, View) and all(plan.outputs["result"][0])):
            return plan
        view, real_dtype = c, spec.real_dtype
        if view.width + max(map(abs, view.center)) > float(np.finfo(real_dtype).max):
            raise InputError(f"the view is beyond the range of {real_dtype}; use dtype='float64'")
        radius = plan.scalars["radius"]
        formulas = self._formula, self._start

        def parameter(name: str) -> np.ndarray:
            value = numbers[name] if name in numbers else to_host(batched[name], name)[:, None]
            return np.asarray(value, complex)

        contraction = partial(
            contraction_of, view, *formulas, parameter, real_dtype, radius, max_iter
        )
        difference = zoom.difference_for(view, spec, numbers, radius, contraction)
        if difference is None:
            return plan
        spec, images = replace(spec, difference=difference), _each_image(numbers, batched)
        return zoom.deepened(plan, spec, view, images, call)

    def _outputs(self, output: object, is_view: bool) -> tuple[str, ...]:
        outputs = tuple(output) if isinstance(output, list | tuple) else (output,)
        if not outputs or not all(isinstance(x, str) and x in measures.OUTPUTS for x in outputs):
            known = ", ".join(map(repr, measures.OUTPUTS))
            raise InputError(f"output must be one of {known}, or a list of them, not {output!r}")
        if len(set(outputs)) < len(outputs):
            raise InputError(f"output names a result twice: {output!r}")
        if self._until is not None and not measures.DISTANCES.isdisjoint(outputs):
            raise InputError("a distance is estimated from an escape, so it cannot go with until=")
        if "pixel_distance" in outputs and not is_view:
            raise InputError("only a View has pixels; for an array use output='distance'")
        return outputs

    def _spec(
        self,
        real_dtype: np.dtype,
        numbers: Mapping[str, complex],
        batched: Mapping[str, Array],
        outputs: tuple[str, ...],
        where: Grid | Array,
    ) -> EscapeSpec:
        largest = float(np.finfo(real_dtype).max)
        if self._radius > largest:
            raise InputError(
                f"radius {self._radius} is too large for {real_dtype}; use dtype='float64'"
            )
        complex_names = [name for name, value in numbers.items() if isinstance(value, complex)]
        complex_names += [name for name, array in batched.items() if array.dtype.kind == "c"]
        return EscapeSpec(
            real_dtype,
            self._formula,
            self._start,
            tuple(numbers),
            tuple(batched),
            frozenset(complex_names),
            outputs,
            isinstance(where, Grid),
            squares_fit=largest**-0.4 < self._radius < largest**0.48,
            difference=None,
            is_turned=isinstance(where, Grid) and where.turn != 1,
            until=self._until,
            # The final z depends on where in its cycle an orbit is.
            stops_at_cycles="z" not in outputs,
        )

    def _plain_plan(
        self,
        spec: EscapeSpec,
        where: Grid | Array,
        max_iter: int,
        numbers: Mapping[str, complex],
        batched: Mapping[str, Array],
    ) -> Plan:
        real_dtype, shape = spec.real_dtype, tuple(where.shape)
        scalars = {
            "radius": self._radius,
            "max_iter": max_iter,
            "n_leaps": max_iter // BLOCK_STEPS,
            **ir_parameters.scalars(numbers),
        }
        if spec.outputs != ("count",):
            scalars["horizon"] = measures.horizon(real_dtype, self._radius)
            scalars["n_steps"] = min(max_iter + measures.SETTLING + 2, MAX_ITER)
        inputs: dict[str, tuple[Source, np.dtype]] = {}
        # Images are cut first, then the rows of one, then the pixels of a row.
        axes: list[ChunkAxis] = []
        along = partial(dict.fromkeys, spec.results)
        if batched:
            scalars["n_images"] = count = next(iter(batched.values())).shape[0]
            # Side by side, so that they reach the device in one copy.
            any_complex = not spec.complex_names.isdisjoint(batched)
            inputs["batch"] = tuple(batched.values()), number_type(real_dtype, any_complex)
            axes.append(ChunkAxis("n_images", along(0) | {"batch": 0}, most=LONGEST_AXIS))
        first = len(axes)
        if isinstance(where, Grid):
            scalars |= where.scalars()
            axes.append(ChunkAxis("n_rows", along(first), "first_row", most=LONGEST_AXIS))
            axes.append(ChunkAxis("n_columns", along(first + 1), "first_column"))
        else:
            inputs["points"] = where, number_type(real_dtype, True)
            scalars["n_points"] = math.prod(shape)
            axes += [
                ChunkAxis("n_points", {"points": k} | along(first + k)) for k in range(len(shape))
            ]
        launch = Launch(spec, spec.sizes, weight=spec.step_work * max_iter)
        outputs = {
            name: ((count, *shape) if batched else shape, measures.type_of(output, real_dtype))
            for name, output in spec.results.items()
        }
        return Plan([in_rounds(launch, max_iter)], scalars, inputs, outputs, axes)


def _split(
    call: CallArrays, values: Mapping[str, Any]
) -> tuple[dict[str, complex], dict[str, Array]]:
    """The parameters that are one number, and those that are an array with one for each image."""
    numbers, batched = {}, {}
    for name, value in values.items():
        if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0:
            batched[name] = call.array(value, name)
        else:
            numbers[name] = checks.as_number(value, name)
    shapes = {name: tuple(array.shape) for name, array in batched.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        found = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise InputError(f"parameters must be numbers or arrays of one length, and {found}")
    return numbers, batched


def _each_image(
    numbers: Mapping[str, complex], batched: Mapping[str, Array]
) -> list[dict[str, complex]]:
    lists = [to_host(array, name).tolist() for name, array in batched.items()]
    rows = zip(*lists, strict=True) if batched else [()]
    return [{**numbers, **dict(zip(batched, map(complex, row), strict=True))} for row in rows]
