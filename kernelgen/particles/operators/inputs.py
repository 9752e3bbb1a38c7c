"""Check the arrays of a particle call, and name them as the kernels do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.ir import parameters as ir_parameters
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import Host, HostStep, Plan, Shape, Source, shape_of
from kernelgen.particles.builders.pairs import Interaction
from kernelgen.particles.builders.totals import Strengths
from kernelgen.particles.geometry.box_lists import BoxLists
from kernelgen.particles.kernels.kernel import Kernel, merged_data
from kernelgen.particles.kernels.symbols import MISTAKEN
from kernelgen.particles.operators import integers
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import Array, ArrayLike
from kernelgen.symbolic.lowering.tape import INDEX


def interaction_of(kernels: Sequence[Kernel]) -> Interaction:
    if not kernels or not all(isinstance(kernel, Kernel) for kernel in kernels):
        raise InputError(
            "expected a Kernel or a list of them; wrap a formula as kernelgen.Kernel(formula, dim)"
        )
    if len({kernel.dim for kernel in kernels}) > 1:
        raise InputError(f"the kernels differ in dim: {[kernel.dim for kernel in kernels]}")
    names = sorted({name for kernel in kernels for name in kernel.parameters})
    return Interaction(
        kernels[0].dim,
        tuple(kernel._entries for kernel in kernels),
        tuple(names),
        *merged_data(kernels),
    )


@lru_cache(maxsize=256)
def _specialised(interaction: Interaction, complex_names: frozenset[str]) -> Interaction:
    """One object for each kind of call, so that what it has worked out is kept."""
    return replace(interaction, complex_names=complex_names)


def _is_complex(source: Source) -> bool:
    return any(map(_is_complex, source)) if isinstance(source, tuple) else source.dtype.kind == "c"


def read_vectors(call: CallArrays, value: ArrayLike, name: str, width: int) -> Source:
    """An (n, width) array, a tuple of `width` columns, or for a width of 1 an (n,) array."""
    is_boxed = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == object
    if is_boxed or (isinstance(value, tuple) and value and all(map(arrays.is_array, value))):
        columns = tuple(call.array(column, name) for column in value)
        shapes = [column.shape for column in columns]
        if len(columns) != width or len(set(shapes)) > 1 or len(shapes[0]) != 1:
            raise InputError(
                f"{name} is a tuple of arrays with shapes {shapes}; expected {width} "
                "one-dimensional arrays of one length, one for each axis"
            )
        return columns
    if isinstance(value, (list, tuple)) and not value:
        return np.zeros((0, width))
    array = call.array(value, name)
    if array.ndim == 1 and width == 1:
        return array
    if array.ndim != 2 or array.shape[1] != width:
        hint = (
            ""
            if array.shape[:1] != (width,) or array.ndim > 2
            else f"; for one point pass [{name}]"
            if array.ndim == 1
            else f"; for one row per axis pass the transpose, {name}.T"
        )
        raise InputError(f"{name} has shape {array.shape}, and must have shape (n, {width}){hint}")
    return array


class PairInputs:
    """The points, parameters and per-point data of a call."""

    def __init__(
        self,
        call: CallArrays,
        interaction: Interaction,
        targets: ArrayLike,
        sources: ArrayLike,
        keywords: Mapping[str, Any],
        parameters: Mapping[Any, Any] | None,
    ) -> None:
        self.call, self.dim = call, interaction.dim
        #: The arrays, by their names in the kernel.
        self.floats: dict[str, Source] = {}
        self.indices: dict[str, Source] = {}
        #: The names of those with a row for each target, and for each source.
        self.per_target: list[str] = []
        self.per_source: list[str] = []
        #: A tree code's lists, where the call has them.
        self.boxes: BoxLists | None = None
        #: Whether a fast sum is to grow a tree even for few points.
        self.insists_on_tree = False
        self.are_same = targets is sources
        self._checks: list[HostStep] = []
        self.exclusion = "none"
        self.n_targets = self.add_points("targets", targets, per_target=True)
        self.n_sources = self.add_points("sources", sources, per_target=False)

        data = interaction.source_data + interaction.target_data
        names = [*interaction.parameters, *dict(data)]
        values = checks.gather(names, keywords, parameters, MISTAKEN)
        numbers = {name: checks.as_number(values[name], name) for name in interaction.parameters}
        complex_names = {name for name, value in numbers.items() if isinstance(value, complex)}
        if data:
            values |= {name: read_vectors(call, values[name], name, width) for name, width in data}
            self._keep_exact(interaction, values, numbers)
        for side, declared in (
            ("target", interaction.target_data),
            ("source", interaction.source_data),
        ):
            for k, (name, _) in enumerate(declared):
                array = values[name]
                self._add(ir_parameters.code_name(side, k, name), array, name, side == "target")
                complex_names |= {name} if _is_complex(array) else set()
        if complex_names:
            interaction = _specialised(interaction, frozenset(complex_names))
        self.interaction = interaction
        #: The kernels' arguments for the formula's parameters.
        self.parameters = ir_parameters.scalars(numbers)
        self.scalars = {
            "n_targets": self.n_targets,
            "n_sources": self.n_sources,
            "first_target": 0,
            **self.parameters,
        }

    def _keep_exact(
        self, interaction: Interaction, values: dict[str, Any], numbers: dict[str, complex]
    ) -> None:
        """Replace integers in the per-point `values` and the `numbers` that floats would merge."""
        exact = values | {name: checks.as_integer(values[name], name) for name in numbers}
        if any(map(integers.may_round, exact.values())):
            for name, small in integers.kept_exact(self.call, interaction, exact).items():
                if name in numbers:
                    numbers[name] = float(small)
                else:
                    values[name] = small

    def add_points(self, name: str, value: ArrayLike, per_target: bool) -> int:
        points = self.floats[name] = read_vectors(self.call, value, name, self.dim)
        if _is_complex(points):
            raise InputError(f"{name} are complex; pass real coordinates, of shape (n, {self.dim})")
        integers.keep_points_exact(self.call, points, name)
        (self.per_target if per_target else self.per_source).append(name)
        return shape_of(points)[0]

    def _add(self, key: str, array: Source, name: str, per_target: bool) -> None:
        self.check_length(array, name, per_target)
        self.floats[key] = array
        (self.per_target if per_target else self.per_source).append(key)

    def add_indices(self, name: str, value: ArrayLike, lowest: int, count: int) -> Source:
        self.indices[name] = self.call.index_array(value, name)
        if self.indices[name].size:
            check = partial(_check_range, name, lowest, count)
            self._checks.append(HostStep(f"checks the range of {name}", check))
        return self.indices[name]

    def exclude_self(self, target_to_source: ArrayLike) -> None:
        self.exclusion, name = "same", "target_to_source"
        if target_to_source is not None:
            self.check_length(
                self.add_indices(name, target_to_source, -1, self.n_sources), name, True
            )
            self.exclusion = "listed"
            self.per_target.append(name)

    def check_length(self, array: Source, name: str, per_target: bool) -> None:
        count, side = (self.n_targets, "targets") if per_target else (self.n_sources, "sources")
        if shape_of(array)[:1] != (count,):
            raise InputError(
                f"{name} has shape {shape_of(array)}, and needs one row for each of the "
                f"{count} {side}"
            )

    def read_strengths(
        self,
        call: CallArrays,
        kernels: Sequence[Kernel],
        shared: ArrayLike,
        each: Sequence[ArrayLike] | None,
    ) -> tuple[tuple[Strengths, ...], dict[str, Array], list[Shape]]:
        """Return each kernel's strengths, their arrays by name, and the shape of each result."""
        if each is not None and shared is not None:
            raise InputError("pass strengths or strengths_each, not both")
        if each is not None and (not isinstance(each, list | tuple) or len(each) != len(kernels)):
            raise InputError(
                f"strengths_each must be a list of {len(kernels)}, one for each kernel"
            )
        found = []
        for k, value in enumerate([shared] if each is None else each):
            array = None if value is None else call.array(value, "strengths")
            if array is not None:
                self.check_length(array, "strengths", per_target=False)
            found.append((k, array))

        strengths, shapes = [], []
        for kernel, (k, array) in zip(kernels, found * len(kernels), strict=False):
            columns = kernel.shape[1:]
            trailing = columns if array is None else tuple(array.shape[1:])
            sides = trailing[len(columns) :]
            if trailing[: len(columns)] != columns or len(sides) > 1:
                expected = ", ".join(map(str, (self.n_sources, *columns)))
                raise InputError(
                    f"strengths has shape {(self.n_sources, *trailing)}, and must have shape "
                    f"({expected}{',' * (not columns)}), or ({expected}, k) for k right-hand sides"
                )
            strengths.append(
                Strengths(
                    None if array is None else k,
                    sides[0] if sides else 1,
                    array is not None and _is_complex(array),
                )
            )
            shapes.append((self.n_targets, *kernel.shape[:1], *sides))
        named = {f"strengths{k}": array for k, array in found if array is not None}
        return tuple(strengths), named, shapes

    def matrix_shapes(self) -> list[tuple[int, int]]:
        kernels = self.interaction.kernels
        return [(self.n_targets * len(rows), self.n_sources * len(rows[0])) for rows in kernels]

    def geometry(self) -> Plan:
        """The arrays at the call's precision, which is known once all of them are read."""
        real_dtype = self.call.real_dtype
        inputs = {n: (a, number_type(real_dtype, _is_complex(a))) for n, a in self.floats.items()}
        inputs |= {name: (indices, INDEX) for name, indices in self.indices.items()}
        return Plan(scalars=self.scalars, inputs=inputs, setup=self._checks)


def _check_range(name: str, lowest: int, count: int, host: Host) -> None:
    least, most = host.extremes(name)
    if least < lowest or most >= count:
        raise InputError(
            f"{name} has the index {least if least < lowest else most}, "
            f"and its range is {lowest} to {count - 1}"
        )


def example_call(
    interaction: Interaction, n_targets: int, n_sources: int
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Targets, sources and parameters. A few points coincide, to reach that path too."""
    random = np.random.default_rng(0)
    targets, sources = (
        random.random((n_targets, interaction.dim)),
        random.random((n_sources, interaction.dim)),
    )
    targets[-1] = sources[0]
    values: dict[str, Any] = {name: random.uniform(0.25, 0.45) for name in interaction.parameters}
    for points, data in ((targets, interaction.target_data), (sources, interaction.source_data)):
        values |= {name: 0.5 + random.random((len(points), width)) for name, width in data}
    return targets, sources, values
