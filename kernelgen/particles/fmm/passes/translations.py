"""Lay out the coefficients of a tree, and list the products that take them up, across and down."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import Host, Scratch, Step
from kernelgen.particles.fmm.compression.expansions import STEP, far_offsets
from kernelgen.particles.fmm.compression.tables import Level, Tables
from kernelgen.particles.fmm.costs import Costs
from kernelgen.particles.fmm.passes.jobs import Batch, Job, Jobs, Stage
from kernelgen.particles.fmm.passes.products import ONE_PANEL, MergeSpec, ProductsSpec, ZerosSpec
from kernelgen.particles.fmm.tree.boxes import Tree
from kernelgen.particles.fmm.tree.lists import FarLists
from kernelgen.particles.geometry.rows import helper
from kernelgen.symbolic.lowering.tape import INDEX

#: The real numbers in all the copies of the local expansions, unless there is only one.
_MOST_IN_COPIES = 2**25


class _Shelf:
    """Arrays one after another, each only once."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.starts: dict[Hashable, int] = {}
        self.size = 0

    def place(self, array: np.ndarray, transposed: bool = False) -> int:
        if (key := (id(array), transposed)) not in self.starts:
            self.starts[key] = self.size
            self.arrays.append(array.T if transposed else array)
            self.size += array.size
        return self.starts[key]

    def joined(self, dtype: np.dtype) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.concatenate(
                [a.ravel() for a in self.arrays], dtype=dtype, casting="same_kind"
            )


@dataclass
class Translations:
    """From the sources' `check_fields` to the `check_strengths` that act on the targets."""

    real_dtype: np.dtype
    has_complex_tables: bool
    most_rows: int
    #: The length of each array.
    sizes: dict[str, int] = field(default_factory=dict)
    #: Offsets that share a launch add to copies of their own of the local expansions.
    copies: int = 1
    batches: list[Batch] = field(default_factory=list)
    multiply_adds: float = 0

    def scratch(self, is_complex: bool) -> Scratch:
        dtype = number_type(self.real_dtype, is_complex)
        names = "check_fields", "multipoles", "locals", "check_strengths", self.across
        return Scratch({name: ((self.sizes[name],), dtype) for name in names})

    @property
    def across(self) -> str:
        """The array that the translations within a level add to."""
        return "local_copies" if self.copies > 1 else "locals"

    def steps(self, is_complex: bool) -> Iterator[Step]:
        for name in "multipoles", self.across, "check_strengths":
            count = (1 + is_complex) * self.sizes[name]
            yield helper(ZerosSpec(self.real_dtype), count, {"values": name}, n_values=count)
        downward = [batch for batch in self.batches if batch.stage.vectors == "locals"]
        yield from self._launches(self.batches[: len(self.batches) - len(downward)], is_complex)
        if self.copies > 1:
            count, spec = (1 + is_complex) * self.sizes["locals"], MergeSpec(self.real_dtype)
            arrays = {"copies": self.across, "values": "locals"}
            yield helper(spec, count, arrays, n_values=count, n_copies=self.copies)
        yield from self._launches(downward, is_complex)

    def _launches(self, batches: list[Batch], is_complex: bool) -> Iterator[Step]:
        kinds = self.real_dtype, is_complex, self.has_complex_tables, self.most_rows
        for (stage, most_terms), alike in groupby(batches, attrgetter("stage", "most_terms")):
            spec = ProductsSpec(*kinds, ONE_PANEL if most_terms <= ONE_PANEL else 2**31)
            arrays = stage._asdict()
            named = {"all_rows": stage.rows, "entries": "tables", "factors": "factors"} | arrays
            sizes = {f"n_{own}": self.sizes[name] for own, name in named.items()}
            for batch in alike:
                own = {"first_job": batch.first_job, "n_jobs": batch.n_jobs}
                launch = helper(spec, batch.n_jobs, arrays, **sizes, **own)
                launch.typical = batch.typical
                yield launch


class _Storage(NamedTuple):
    """A box's coefficients start at `base + rank * box`."""

    base: int
    rank: int

    def of_families(self, dim: int) -> _Storage:
        """A family's boxes adjoin, so it has one long row."""
        return _Storage(self.base, 2**dim * self.rank)


class Planner:
    """Defines `jobs`, `tree_rows`, `tables` and `factors`."""

    def __init__(self, tree: Tree, tables: Tables, costs: Costs) -> None:
        self.tree, self.layers, self.tables, self.costs = tree, tree.far_layers, tables, costs
        self.levels: list[Level] = [layer.level for layer in self.layers if layer.level]
        self.dim, self.jobs = tables.core.dim, Jobs()
        self.entries, self.factors, self.rows = _Shelf(), _Shelf(), _Shelf()
        self.result = Translations(tables.real_dtype, tables.core.is_complex[0], costs.job_rows)
        self.multipoles = self._stored("multipoles", [e.multipole.rank for e, _ in self.levels])
        self.locals = self._stored("locals", [e.local.rank for e, _ in self.levels])
        most = max(stored.rank for stored in (*self.multipoles, *self.locals))
        self.ones = self.factors.place(np.ones(2**self.dim * most + 1))

    def _stored(self, name: str, ranks: list[int]) -> list[_Storage]:
        found, size = [], 0
        for layer, rank in zip(self.layers, ranks, strict=True):
            found.append(_Storage(size - rank * int(layer.boxes[0]), rank))
            size += rank * len(layer.ranges)
        self.result.sizes[name] = max(size, 1)
        return found

    def plan(self, host: Host, lists: list[FarLists]) -> Translations:
        result, below = self.result, range(1, len(self.layers))
        self._from_sources()
        for k in reversed(below):
            self._up_from(k)
        self._across(lists)
        for k in below:
            self._down_to(k)
        self._to_targets()
        jobs, result.batches = self.jobs.finished(result.most_rows)
        dtype = number_type(result.real_dtype, result.has_complex_tables)
        entries = self.tables.latest(tuple(self.entries.starts), lambda: self.entries.joined(dtype))
        arrays = {
            "tables": entries,
            "factors": self.factors.joined(result.real_dtype),
            "tree_rows": self.rows.joined(INDEX).reshape(-1, 2),
            "jobs": jobs,
        }
        for name, array in arrays.items():
            host.define(name, array, array.dtype)
            result.sizes[name] = len(array)
        result.multiply_adds = self.jobs.multiply_adds
        return result

    def _dense(
        self,
        rows: tuple[np.ndarray, np.ndarray],
        table: tuple[np.ndarray, bool],
        vectors: _Storage,
        totals: _Storage,
        **factors: np.ndarray,
    ) -> np.ndarray:
        """The jobs of a whole table, which may be given as its transpose."""
        first_row = self.rows.place(np.column_stack(rows)) // 2
        places = {name: self.factors.place(each) for name, each in factors.items()}
        job = Job(
            first_row=first_row,
            n_rows=len(rows[0]),
            n_terms=vectors.rank,
            n_columns=totals.rank,
            table_start=self.entries.place(*table),
            table_stride=totals.rank,
            term_factors=places.get("term_factors", self.ones),
            column_factors=places.get("column_factors", self.ones),
            vector_base=vectors.base,
            vector_stride=vectors.rank,
            total_base=totals.base,
            total_stride=totals.rank,
        )
        return job.in_steps().stacked()

    def _from_sources(self) -> None:
        jobs, size = [], 0
        for layer, level, stored in zip(self.layers, self.levels, self.multipoles, strict=True):
            basis, boxes = level.expansion.multipole, self.tree.leaves[1].of(layer)
            scales = np.tile(level.kernel.rows, len(basis.check))
            rows, fields = (np.arange(len(boxes)), boxes), _Storage(size, len(scales))
            table = basis.from_check, True
            jobs.append(self._dense(rows, table, fields, stored, term_factors=scales))
            size += len(boxes) * len(scales)
        self.result.sizes["check_fields"] = size
        self.jobs.add(Stage("tree_rows", "check_fields", "multipoles"), np.vstack(jobs))

    def _to_targets(self) -> None:
        jobs, size = [], 0
        for layer, level, stored in zip(self.layers, self.levels, self.locals, strict=True):
            basis, boxes = level.expansion.local, self.tree.leaves[0].of(layer)
            scales = np.tile(level.kernel.columns, len(basis.check))
            rows, strengths = (boxes, np.arange(len(boxes))), _Storage(size, len(scales))
            table = basis.from_check, False
            jobs.append(self._dense(rows, table, stored, strengths, column_factors=scales))
            size += len(boxes) * len(scales)
        self.result.sizes["check_strengths"] = size
        self.jobs.add(Stage("tree_rows", "locals", "check_strengths"), np.vstack(jobs))

    def _up_from(self, k: int) -> None:
        table = self.tables.between(self.levels[k - 1], self.levels[k])[0], False
        children, parents = self.multipoles[k].of_families(self.dim), self.multipoles[k - 1]
        jobs = self._dense(self.layers[k].families_with(1), table, children, parents)
        self.jobs.add(Stage("tree_rows", "multipoles", "multipoles"), jobs)

    def _down_to(self, k: int) -> None:
        table = self.tables.between(self.levels[k - 1], self.levels[k])[1], False
        children, parents = self.locals[k].of_families(self.dim), self.locals[k - 1]
        jobs = self._dense(self.layers[k].families_with(0)[::-1], table, parents, children)
        self.jobs.add(Stage("tree_rows", "locals", "locals"), jobs)

    def _across(self, lists: list[FarLists]) -> None:
        """A box has one translation for each offset, so those of one offset can run together."""
        sizes, offsets = self.result.sizes, np.arange(len(far_offsets(self.dim)))[:, None]
        pairs = sizes["far_rows"] = max(sum(int(each.counts.sum()) for each in lists), 1)
        wanted = min(-(-self.costs.launch_rows * len(offsets) // pairs), len(offsets))
        copies = self.result.copies = max(min(wanted, _MOST_IN_COPIES // sizes["locals"]), 1)
        jobs, launches = [], []
        for layers, starts, counts in lists:
            k = layers[0].number - self.layers[0].number
            expansion, (base, rank) = self.levels[k].expansion, self.locals[k]
            stairs, first = expansion.staircases, np.arange(0, rank, STEP)
            term_signs, column_signs = (
                self.factors.place(basis.signs) + basis.rank * stairs.reflections[:, None]
                for basis in (expansion.multipole, expansion.local)
            )
            widths = np.minimum(rank - first, STEP)
            job = Job(
                first_row=starts[:, None],
                n_rows=counts[:, None],
                n_terms=stairs.terms,
                n_columns=widths,
                table_start=self.entries.place(stairs.entries) + stairs.starts,
                table_stride=widths,
                term_factors=term_signs,
                column_factors=column_signs + first,
                vector_base=self.multipoles[k].base,
                vector_stride=self.multipoles[k].rank,
                total_base=base + offsets % copies * sizes["locals"] + first,
                total_stride=rank,
            )
            jobs.append(job.stacked())
            launches.append(np.repeat(offsets // copies, len(first)))
        sizes[self.result.across] = copies * sizes["locals"]
        stage = Stage("far_rows", "multipoles", self.result.across)
        self.jobs.add(stage, np.vstack(jobs), np.concatenate(launches))
