"""Check the arrays of a particle call, and name them as the kernels do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import sympy as sp

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.workspace import fetch_from
from kernelgen.ir import parameters as ir_parameters
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import Host, HostStep, Plan, Shape, Source, shape_of
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.long.limits import with_limits
from kernelgen.particles.geometry import ragged
from kernelgen.particles.geometry.box_lists import BoxLists
from kernelgen.particles.kernels.kernel import Kernel, merged_declarations
from kernelgen.particles.kernels.long_vectors import real_form
from kernelgen.particles.kernels.symbols import MISTAKEN
from kernelgen.particles.operators.arguments import integers, vectors
from kernelgen.particles.operators.arguments.rows import Rows
from kernelgen.runtime.backend import Array, ArrayLike
from kernelgen.symbolic.formula import names_in
from kernelgen.symbolic.lowering.tape import INDEX


def interaction_of(kernels: Sequence[Kernel]) -> Interaction:
    if not kernels or not all(isinstance(kernel, Kernel) for kernel in kernels):
        raise InputError(
            "expected a Kernel or a list of them; wrap a formula as kernelgen.Kernel(formula, dim)"
        )
    if len({kernel.dim for kernel in kernels}) > 1:
        raise InputError(f"the kernels differ in dim: {[kernel.dim for kernel in kernels]}")
    declared, entries = merged_declarations(kernels), tuple(kernel._entries for kernel in kernels)
    names = {name for kernel in kernels for name in kernel.parameters}
    if shared := dict(declared.shared_data):
        used = names_in(entry for rows in entries for row in rows for entry in row)
        names |= {name for name in used if declared.owners.get(name, ("",))[0] in shared}
    return Interaction(
        declared.dim,
        entries,
        tuple(sorted(names)),
        declared.source_data,
        declared.target_data,
        shared_data=declared.shared_data,
        integers=declared.integers,
    )


@lru_cache(maxsize=256)
def _specialised(interaction: Interaction, complex_names: frozenset[str]) -> Interaction:
    """One object for each kind of call, so that what it has worked out is kept."""
    interaction = replace(interaction, complex_names=complex_names)
    if not interaction.is_long:
        return interaction

    def plain(entry: sp.Expr) -> sp.Expr:
        return with_limits(real_form(entry, interaction.complex_symbols), interaction.dim)

    kernels = tuple(tuple(tuple(map(plain, row)) for row in rows) for rows in interaction.kernels)
    return replace(interaction, kernels=kernels)


def _is_complex(source: Source) -> bool:
    return any(map(_is_complex, source)) if isinstance(source, tuple) else source.dtype.kind == "c"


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
        takes_batches: bool = False,
    ) -> None:
        self.call, self.dim = call, interaction.dim
        #: The arrays, by their names in the kernel.
        self.floats: dict[str, Source] = {}
        self.indices: dict[str, Source] = {}
        #: A tree code's lists, where the call has them.
        self.boxes: BoxLists | None = None
        #: Whether a fast sum is to grow a tree even for few points.
        self.insists_on_tree = False
        self.are_same = targets is sources
        #: Whether the targets' clouds are known to be those of the sources.
        self.share_batch = True
        #: What a near field has read beside these.
        self.surroundings: Any = None
        self._checks: list[HostStep] = []
        self.exclusion = "none"
        rank = vectors.MOST_BATCH_AXES * takes_batches
        self.rows = Rows(self._read("targets", targets, rank), self._read("sources", sources, rank))
        self.n_targets, self.n_sources = self.rows.counts.values()

        values = checks.gather(interaction.names, keywords, parameters, MISTAKEN)
        numbers = {name: checks.as_number(values[name], name) for name in interaction.numbers}
        complex_names = set()
        if interaction.source_data or interaction.target_data:
            complex_names |= self._add_data(interaction, values, numbers)
        if interaction.shared_data:
            complex_names |= self._add_shared(interaction, values, numbers)
            numbers = {name: numbers[name] for name in interaction.parameters}
        complex_names |= {name for name, value in numbers.items() if isinstance(value, complex)}
        if complex_names or interaction.is_long:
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

    def _add_data(
        self, interaction: Interaction, values: dict[str, Any], numbers: dict[str, complex]
    ) -> set[str]:
        """Returns the names of the complex ones, as the next method does."""
        for name, width in interaction.source_data + interaction.target_data:
            values[name] = vectors.read_vectors(
                self.call, values[name], name, width, self.rows.rank
            )
        for name in interaction.integers:
            (array,) = values[name] if isinstance(values[name], tuple) else (values[name],)
            if array.size and array.dtype.kind not in "iu":
                raise InputError(f"{name} is declared as int, and holds {array.dtype.name}")
            values[name] = array
        self._keep_exact(interaction, values, numbers)
        for side in ("target", "source"):
            for k, (name, width) in enumerate(getattr(interaction, f"{side}_data")):
                key = ir_parameters.code_name(side, k, name)
                self.floats[key] = values[name]
                self.rows.add(side, key, name, shape_of(values[name]), width > 1 or None)
                if name in interaction.integers & interaction.index_ranges.keys():
                    self._check_range(key, name, values[name], 0, interaction.index_ranges[name])
        data = interaction.source_data + interaction.target_data
        return {name for name, _ in data if _is_complex(values[name])}

    def _add_shared(
        self, interaction: Interaction, values: dict[str, Any], numbers: dict[str, complex]
    ) -> set[str]:
        """A component that the formula names joins the `numbers`, which kernels take by value."""
        for name, shape in interaction.shared_data:
            array = values[name] = self.call.parameter_array(values[name], name)
            if array.shape != shape and (array.shape, shape) != ((), (1,)):
                raise InputError(f"{name} has shape {array.shape}, and is declared with {shape}")
            integers.keep_points_exact(self.call, array, name)
            if name in interaction.tables:
                self.floats[key := interaction.tables[name][0]] = array
                self.rows.leading[key] = ()
        owners = [
            (n, *interaction.declared.owners[n]) for n in interaction.parameters if n not in numbers
        ]
        on_host = {stem: fetch_from(self.call, values[stem]).ravel() for _, stem, _ in owners}
        numbers |= {n: checks.as_number(on_host[stem][k].item(), n) for n, stem, k in owners}
        self.call.reads_values |= bool(owners)
        return {name for name, _ in interaction.shared_data if _is_complex(values[name])}

    def _keep_exact(
        self, interaction: Interaction, values: dict[str, Any], numbers: dict[str, complex]
    ) -> None:
        """Replace integers in the per-point `values` and the `numbers` that floats would merge."""
        exact = {
            name: values[name] for name, _ in interaction.source_data + interaction.target_data
        }
        exact |= dict.fromkeys(interaction.parameters) | {
            name: checks.as_integer(values[name], name) for name in numbers
        }
        if any(map(integers.may_round, exact.values())):
            for name, small in integers.kept_exact(self.call, interaction, exact).items():
                if name in numbers:
                    numbers[name] = float(small)
                else:
                    values[name] = small

    def _read(self, name: str, value: ArrayLike, rank: int) -> Shape:
        """Take points, and return their shape without the axis of coordinates."""
        points = self.floats[name] = vectors.read_vectors(self.call, value, name, self.dim, rank)
        if _is_complex(points):
            raise InputError(f"{name} are complex; pass real coordinates, of shape (n, {self.dim})")
        if (shape := shape_of(points))[1:] and shape[-1] != self.dim:
            raise vectors.wrong_width(name, shape, self.dim, rank)
        integers.keep_points_exact(self.call, points, name)
        return shape[:-1] or shape

    def add_centers(self, centers: ArrayLike) -> None:
        self._read("centers", centers, 0)
        shape = shape_of(self.floats["centers"])
        self.rows.add("target", "centers", "centers", shape, has_width=len(shape) > 1)

    def add_indices(
        self, name: str, value: ArrayLike, lowest: int, count: int, rank: int = 0
    ) -> Source:
        self.indices[name] = self.call.index_array(value, name, rank)
        self._check_range(name, name, self.indices[name], lowest, count)
        return self.indices[name]

    def _check_range(self, key: str, name: str, array: Array, lowest: int, count: int) -> None:
        if array.size:
            check = partial(_check_range, key, name, lowest, count)
            self._checks.append(HostStep(f"checks the range of {name}", check))

    def exclude_self(self, target_to_source: ArrayLike) -> None:
        self.exclusion, name = "same", "target_to_source"
        if target_to_source is not None:
            listed = self.add_indices(name, target_to_source, -1, self.n_sources, self.rows.rank)
            self.rows.add("target", name, name, listed.shape, has_width=False)
            self.exclusion = "listed"

    def add_ragged(self, *batches: ArrayLike) -> None:
        """Take the number of each target's cloud, and of each source's."""
        if any(each is None for each in batches):
            raise InputError("a ragged batch needs both target_batch and source_batch")
        if self.rows.rank:
            raise InputError("the points of a ragged batch have no batch axes")
        for name, value, side in zip(ragged.BATCHES, batches, self.rows.counts, strict=True):
            numbers = self.add_indices(name, value, 0, 2**31)
            self.rows.add(side, name, name, numbers.shape, has_width=False)
        self._checks.append(ragged.listing())
        self.scalars |= {"n_clouds": 1, "most_sources": self.n_sources}
        self.rows.is_ragged, self.share_batch = True, batches[0] is batches[1]

    def matrix_shapes(self) -> list[Shape]:
        m, n = self.n_targets, self.n_sources
        return [(*self.rows.batch, m * len(k), n * len(k[0])) for k in self.interaction.kernels]

    def geometry(self) -> Plan:
        """The arrays at the call's precision, which is known once all of them are read."""
        real_dtype = self.call.real_dtype
        inputs = {n: (a, number_type(real_dtype, _is_complex(a))) for n, a in self.floats.items()}
        inputs |= {name: (indices, INDEX) for name, indices in self.indices.items()}
        self.scalars |= {f"n_batch{a}": length for a, length in enumerate(self.rows.batch)}
        return Plan(scalars=self.scalars, inputs=inputs, setup=self._checks)


def _check_range(key: str, name: str, lowest: int, count: int, host: Host) -> None:
    least, most = host.extremes(key)
    if least < lowest or most >= count:
        raise InputError(
            f"{name} has the index {least if least < lowest else most}, "
            f"and its range is {lowest} to {count - 1}"
        )
