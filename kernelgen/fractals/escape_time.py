"""Iterate a formula in z and c until the orbit leaves a disc."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernelgen.errors import FormulaError, InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays, number_type
from kernelgen.execution.job import ChunkAxis, Job, Source
from kernelgen.execution.workspace import Workspace, to_host
from kernelgen.fractals import measures
from kernelgen.fractals.growth import Z
from kernelgen.fractals.iteration import EscapeSpec
from kernelgen.fractals.orbit import BLOCK_STEPS
from kernelgen.fractals.tiles import TiledJob, launch_tiles
from kernelgen.fractals.view import Band, Grid, View
from kernelgen.fractals.zoom import deep as zoom
from kernelgen.fractals.zoom.contraction import contraction_of
from kernelgen.fractals.zoom.reference import Request
from kernelgen.ir import parameters as ir_parameters
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime.backend import Array
from kernelgen.symbolic.formula import Formula, as_formula, names_in, weight
from kernelgen.transforms.device import LONGEST_AXIS

MAX_ITER = 2**31 - 1

_MISTAKEN = dict.fromkeys("xyZC", "The orbit is z and the point c, with parts re(z) and im(z)")


class EscapeTime(Operator):
    """Counts the steps z -> formula(z, c) until |z| > radius, from z = start(c)."""

    def __init__(
        self,
        formula: Formula,
        start: Formula = "0",
        radius: float = 2,
        *,
        device: Any = None,
        dtype: Any = None,
        schedule: Any = None,
    ) -> None:
        super().__init__(device, dtype, schedule)
        self._formula, self._start = as_formula(formula), as_formula(start)
        if self._start.has(Z):
            raise FormulaError("start is the first z, so it is a formula in c and cannot use z")
        number = checks.as_number(radius, "radius")
        if isinstance(number, complex) or not 0 < number < math.inf:
            raise InputError(f"radius must be a positive, finite number, not {radius!r}")
        self._radius = number
        self._parameters = tuple(sorted(names_in([self._formula, self._start]) - {"z", "c"}))
        self._weight = 4 + weight([self._formula])

    def __call__(
        self,
        /,
        c: Any,
        max_iter: int = 1000,
        *,
        output: str = "count",
        parameters: Mapping[Any, Any] | None = None,
        out: Any = None,
        client: Any = None,
        **values: Any,
    ) -> Any:
        """Return, for an array or a `View`, the first n with |z_n| > radius, or `max_iter`.

        `output` may also be "smooth", for a continuous count, or "distance", for an estimate of
        the distance to the set. Parameters that are arrays of length B give B results, stacked.
        """
        given = CallArrays(self._dtype, out)
        job = self._job(given, c, max_iter, output=output, parameters=parameters, **values)
        return self._run(given, job, client)[0]

    def _example(self) -> Arguments:
        c = np.add.outer(1j * np.linspace(-1.3, 1.2, 31), np.linspace(-2.1, 1.1, 37))
        return (c,), {"max_iter": 29, "parameters": dict.fromkeys(self._parameters, 0.3)}

    def _workload(self, kind: str) -> Arguments:
        view = View(-0.5, 3, (4000, 6000) if kind == "gpu" else (400, 600))
        return (view,), {**self._example()[1], "max_iter": 1000}

    def _launch(self, job: Job, workspace: Workspace) -> list[Array]:
        return launch_tiles(job, workspace, self._schedule)

    def _job(
        self,
        given: CallArrays,
        /,
        c: Any,
        max_iter: int = 1000,
        *,
        output: str = "count",
        parameters: Mapping[Any, Any] | None = None,
        **values: Any,
    ) -> Job:
        """Here c may also be a `Band` or a `Grid`."""
        max_iter = checks.as_count(max_iter, "max_iter", 0, MAX_ITER)
        if not isinstance(output, str) or output not in measures.OUTPUTS:
            raise InputError(f"output must be 'count', 'smooth' or 'distance', not {output!r}")
        values = checks.gather(self._parameters, values, parameters, _MISTAKEN)
        numbers, batched = _split(given, {name: values[name] for name in self._parameters})
        band = Band(c, 0, c.shape[0]) if isinstance(c, View) else c
        where = Grid.of(band) if isinstance(band, Band) else c
        where = where if isinstance(where, Grid) else given.array(c, "c")
        spec = self._spec(given.real_dtype, numbers, batched, output, isinstance(where, Grid))
        job = self._plain_job(spec, where, max_iter, numbers, batched)
        if not (isinstance(band, Band) and job.iterations):
            return job
        view, real_dtype = band.view, spec.real_dtype
        if view.width + max(map(abs, view.center)) > float(np.finfo(real_dtype).max):
            raise InputError(f"the view is beyond the range of {real_dtype}; use dtype='float64'")
        radius = job.scalars["radius"]
        formulas = self._formula, self._start

        def parameter(name: str) -> np.ndarray:
            value = numbers[name] if name in numbers else to_host(batched[name], name)[:, None]
            return np.asarray(value, complex)

        contraction = partial(
            contraction_of, view, *formulas, parameter, real_dtype, radius, max_iter
        )
        difference = zoom.difference_for(
            view, formulas, numbers, real_dtype, radius, max_iter, contraction
        )
        if difference is None:
            return job

        spec = replace(spec, difference=difference)
        job = self._plain_job(spec, where, max_iter, numbers, batched)
        scalars = job.scalars
        reach = scalars.get("horizon", radius), scalars.get("n_steps", max_iter)
        request = Request(difference, (), view.center, view._spacing, radius, *reach, real_dtype)
        references = zoom.zoom_of(request, _each_image(numbers, batched))
        job.inputs |= references.inputs
        job.scalars |= references.scalars
        job.scalars["n_leaps"] = min(job.scalars["n_leaps"], max_iter // BLOCK_STEPS)
        if batched and job.rows:
            per_image = references.inputs.keys() - {"reference"}
            job.rows = replace(job.rows, inputs=(*job.rows.inputs, *per_image))
        return job

    def _spec(
        self,
        real_dtype: np.dtype,
        numbers: Mapping[str, complex],
        batched: Mapping[str, Array],
        output: str,
        on_grid: bool,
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
            output,
            on_grid,
            squares_fit=largest**-0.4 < self._radius < largest**0.48,
            difference=None,
        )

    def _plain_job(
        self,
        spec: EscapeSpec,
        where: Grid | Array,
        max_iter: int,
        numbers: Mapping[str, complex],
        batched: Mapping[str, Array],
    ) -> TiledJob:
        """The job, but for a deep zoom's references."""
        real_dtype, shape = spec.real_dtype, tuple(where.shape)
        scalars = {
            "radius": self._radius,
            "max_iter": max_iter,
            "n_leaps": max_iter // BLOCK_STEPS,
            **ir_parameters.scalars(numbers),
        }
        if spec.output != "count":
            scalars["horizon"] = measures.horizon(real_dtype, self._radius)
            scalars["n_steps"] = min(max_iter + measures.SETTLING + 2, MAX_ITER)
        inputs: dict[str, tuple[Source, np.dtype]] = {}
        work, axes = spec.step_work(self._weight) * max_iter, []
        if batched:
            scalars["n_images"] = count = next(iter(batched.values())).shape[0]
            # Side by side, so that they reach the device in one copy.
            any_complex = not spec.complex_names.isdisjoint(batched)
            inputs["batch"] = tuple(batched.values()), number_type(real_dtype, any_complex)
            each = work * math.prod(shape)
            axes.append(ChunkAxis(count, "n_images", None, ("batch",), each, LONGEST_AXIS))
        if isinstance(where, Grid):
            scalars |= where.scalars()
            axes.append(
                ChunkAxis(shape[0], "n_rows", "first_row", (), work * shape[1], LONGEST_AXIS)
            )
            axes.append(ChunkAxis(shape[1], "n_columns", "first_column", (), work))
        else:
            inputs["points"] = where, number_type(real_dtype, True)
            scalars["n_points"] = math.prod(shape)
            for k, length in enumerate(shape):
                each = work * math.prod(shape[k + 1 :])
                axes.append(ChunkAxis(length, "n_points", None, ("points",), each))
        shape = (scalars["n_images"], *shape) if batched else shape
        return TiledJob(
            spec,
            scalars,
            inputs,
            {"result": (shape, spec.result_type)},
            math.prod(shape),
            rows=axes[0] if axes else None,
            inner=tuple(axes[1:]),
        )


def _split(
    given: CallArrays, values: Mapping[str, Any]
) -> tuple[dict[str, complex], dict[str, Array]]:
    """The parameters that are one number, and those that are an array with one for each image."""
    numbers, batched = {}, {}
    for name, value in values.items():
        if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0:
            batched[name] = given.array(value, name)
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
