"""Lay out the coefficients of a tree, and list the products that take them up, across and down."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import Host, Scratch, Step
from kernelgen.particles.fmm.compression.expansions import STEP, far_offsets
from kernelgen.particles.fmm.compression.tables import Level, Tables
from kernelgen.particles.fmm.costs import Costs
from kernelgen.particles.fmm.passes.products import (
    Batch,
    Job,
    Jobs,
    MergeSpec,
    ProductsSpec,
    ZerosSpec,
    launch_of,
)
from kernelgen.particles.fmm.rows import helper
from kernelgen.particles.fmm.tree.boxes import Layer
from kernelgen.particles.fmm.tree.lists import FarLists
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


class Stage(NamedTuple):
    """Launches that read the same two arrays."""

    batches: list[Batch]
    rows: str
    vectors: str
    totals: str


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
    upward: list[Stage] = field(default_factory=list)
    downward: list[Stage] = field(default_factory=list)
    multiply_adds: float = 0

    def scratch(self, is_complex: bool) -> Scratch:
        dtype = number_type(self.real_dtype, is_complex)
        return Scratch({name: ((self.sizes[name],), dtype) for name in _COEFFICIENTS})

    def steps(self, is_complex: bool) -> Iterator[Step]:
        reals = {name: (1 + is_complex) * self.sizes[name] for name in _COEFFICIENTS[1:]}
        for name, count in reals.items():
            yield helper(ZerosSpec(self.real_dtype), count, {"values": name}, n_values=count)
        yield from self._launches(self.upward, is_complex)
        if self.copies > 1:
            count, spec = reals["locals"] // self.copies, MergeSpec(self.real_dtype)
            yield helper(spec, count, {"values": "locals"}, n_values=count, n_copies=self.copies)
        yield from self._launches(self.downward, is_complex)

    def _launches(self, stages: list[Stage], is_complex: bool) -> Iterator[Step]:
        kinds = self.real_dtype, is_complex, self.has_complex_tables, self.most_rows
        for batches, rows, vectors, totals in stages:
            arrays = {"rows": rows, "vectors": vectors, "totals": totals}
            named = {"all_rows": rows, "entries": "tables", "factors": "factors"} | arrays
            sizes = {f"n_{own}": self.sizes[name] for own, name in named.items()}
            for batch in batches:
                yield launch_of(ProductsSpec(*kinds, batch.most_terms), batch, arrays, sizes)


_COEFFICIENTS = ("check_fields", "multipoles", "locals", "check_strengths")


class _Storage(NamedTuple):
    """A box's coefficients start at `base + rank * box`."""

    base: int
    rank: int


class Planner:
    """Defines `jobs`, `tree_rows`, `tables` and `factors`."""

    def __init__(self, layers: Sequence[Layer], tables: Tables, costs: Costs) -> None:
        self.layers, self.tables, self.costs = layers, tables, costs
        self.levels: list[Level] = [layer.level for layer in layers if layer.level]
        self.dim, self.jobs = tables.core.dim, Jobs(costs.job_rows)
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
        result, steps = self.result, list(pairwise(range(len(self.layers))))
        up, down = (
            zip(*(self._between(*step) for step in steps), strict=True) if steps else ((), ())
        )
        result.upward = [
            Stage(self._from_sources(), "tree_rows", "check_fields", "multipoles"),
            *(Stage(batches, "tree_rows", "multipoles", "multipoles") for batches in up[::-1]),
            Stage(self._across(lists), "far_rows", "multipoles", "locals"),
        ]
        result.downward = [
            *(Stage(batches, "tree_rows", "locals", "locals") for batches in down),
            Stage(self._to_targets(), "tree_rows", "locals", "check_strengths"),
        ]
        dtype = number_type(result.real_dtype, result.has_complex_tables)
        entries = self.tables.latest(tuple(self.entries.starts), lambda: self.entries.joined(dtype))
        arrays = {
            "tables": entries,
            "factors": self.factors.joined(result.real_dtype),
            "tree_rows": self.rows.joined(INDEX).reshape(-1, 2),
            "jobs": self.jobs.table(),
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
        shape = vectors.rank, totals.rank
        place = self.entries.place(*table), totals.rank
        job = Job(first_row, len(rows[0]), *shape, *place, self.ones, self.ones, *vectors, *totals)
        job = job._replace(**{name: self.factors.place(each) for name, each in factors.items()})
        return job.in_steps().stacked()

    def _from_sources(self) -> list[Batch]:
        jobs, size = [], 0
        for layer, level, stored in zip(self.layers, self.levels, self.multipoles, strict=True):
            basis, boxes = level.expansion.multipole, layer.boxes[layer.leaves(1)]
            scales = np.tile(level.kernel.rows, len(basis.check))
            rows, fields = (np.arange(len(boxes)), boxes), _Storage(size, len(scales))
            table = basis.from_check, True
            jobs.append(self._dense(rows, table, fields, stored, term_factors=scales))
            size += len(boxes) * len(scales)
        self.result.sizes["check_fields"] = size
        return self.jobs.add(np.vstack(jobs))

    def _to_targets(self) -> list[Batch]:
        jobs, size = [], 0
        for layer, level, stored in zip(self.layers, self.levels, self.locals, strict=True):
            basis, boxes = level.expansion.local, layer.boxes[layer.leaves(0)]
            scales = np.tile(level.kernel.columns, len(basis.check))
            rows, strengths = (boxes, np.arange(len(boxes))), _Storage(size, len(scales))
            table = basis.from_check, False
            jobs.append(self._dense(rows, table, stored, strengths, column_factors=scales))
            size += len(boxes) * len(scales)
        self.result.sizes["check_strengths"] = size
        return self.jobs.add(np.vstack(jobs))

    def _between(self, above: int, below: int) -> tuple[list[Batch], list[Batch]]:
        """Up from a layer's families to their parents, and down. A family's rows adjoin."""
        layer, size = self.layers[below], 2**self.dim
        up, down = self.tables.between(self.levels[above], self.levels[below])
        has_targets, has_sources = layer.counts.reshape(2, -1, size).sum(axis=2) > 0
        families = layer.first + np.arange(len(layer.parents))

        def of_family(stored: _Storage) -> _Storage:
            return _Storage(stored.base, size * stored.rank)

        rows = families[has_sources], layer.parents[has_sources]
        ups = self._dense(
            rows, (up, False), of_family(self.multipoles[below]), self.multipoles[above]
        )
        rows = layer.parents[has_targets], families[has_targets]
        downs = self._dense(rows, (down, False), self.locals[above], of_family(self.locals[below]))
        return self.jobs.add(ups), self.jobs.add(downs)

    def _across(self, lists: list[FarLists]) -> list[Batch]:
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
                *(starts[:, None], counts[:, None], stairs.terms, widths),
                *(self.entries.place(stairs.entries) + stairs.starts, widths),
                *(term_signs, column_signs + first),
                *self.multipoles[k],
                *(base + offsets % copies * sizes["locals"] + first, rank),
            )
            jobs.append(job.stacked())
            launches.append(np.repeat(offsets // copies, len(first)))
        sizes["locals"] *= copies
        return self.jobs.add(np.vstack(jobs), np.concatenate(launches))
