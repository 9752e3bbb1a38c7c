"""Check the keywords of a near field's call: its cell, its cutoffs and the pairs to leave out."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.checks import as_number
from kernelgen.execution.workspace import fetch_from
from kernelgen.ir.dtypes import DOUBLE, SINGLE
from kernelgen.ir.plan import Plan, Shape
from kernelgen.particles.geometry.ragged import BATCHES
from kernelgen.particles.near.grid import grid_for, grid_setup
from kernelgen.particles.near.lattice import Lattice, lattice_of
from kernelgen.particles.near.neighbourhood import BY_SOURCE, Neighbourhood, longest_length
from kernelgen.particles.near.search import AXES, Search
from kernelgen.particles.near.tree import tree_setup
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import Array, ArrayLike
from kernelgen.symbolic.lowering.tape import INDEX

CELL, EXCLUDED_PAIRS = "cell", "exclude_pairs"
CUTOFFS = "target_cutoff", "source_cutoff"
#: The keyword by which a transposed sum passes `BY_SOURCE`. No formula's text can have this name.
LISTED_BY_SOURCE = "left out by"

#: Each pair is compared with all of its target's partners. Tables of these widths share their code.
_PARTNERS = 1, 2, 4, 8, 12, 16, 24, 32, 48, 64


def take_own(
    values: dict[str, Any], parameters: Mapping[Any, Any] | None, names: Collection[str]
) -> dict[str, Any]:
    """Remove a near field's keywords from a call's, but not those that the formula needs."""
    given = set(map(str, parameters)) if isinstance(parameters, Mapping) else ()
    own = (CELL, EXCLUDED_PAIRS, LISTED_BY_SOURCE, *CUTOFFS)
    found = {name: values.pop(name, None) for name in own if name not in names or name in given}
    return {name: value for name, value in found.items() if value is not None}


def swapped(keywords: Mapping[str, Any], exclude_self: bool) -> tuple[dict[str, Any], bool]:
    """The keywords of the same pairs with the two sides in each other's place, and `exclude_self`.

    The formula's own values must be in `parameters`.
    """
    others: dict[str, str] = {}
    for pair in (("targets", "sources"), BATCHES, CUTOFFS, ("target_to_source", LISTED_BY_SOURCE)):
        others |= dict((pair, pair[::-1]))
    found = {others.get(name, name): v for name, v in keywords.items() if v is not None}
    return found, "target_to_source" in found or (exclude_self and LISTED_BY_SOURCE not in found)


def as_cutoff(value: object, name: str) -> float:
    length, longest = as_number(value, name), longest_length(DOUBLE)
    if isinstance(length, complex) or not 1 / longest < length < longest:
        raise InputError(f"{name} must be from 1e-150 to 1e150, not {value!r}; P2P has none")
    return length


def check_cell_shape(shape: Shape, dim: int) -> None:
    if shape[-2:] != (dim, dim):
        raise InputError(
            f"cell has shape {shape}, and must have shape ({dim}, {dim}) with a lattice vector in "
            "each row; for the sides of a box, pass period= or numpy.diag(sides)"
        )


class Surroundings:
    """It checks shapes at once, and values later, since a derivative has none at first."""

    def __init__(
        self,
        pairs: PairInputs,
        own: Mapping[str, Any],
        cutoff: float | None,
        cell: ArrayLike,
        periodic: tuple[bool, ...] | None,
    ) -> None:
        """`own` is from `take_own`. The last three are the operator's."""
        self.pairs, self._periodic = pairs, periodic
        self._cutoff = cutoff or 0.0
        for side, name in zip(pairs.rows.counts, CUTOFFS, strict=True):
            if name in own:
                self._add_cutoff(side, name, own[name])
        if self._cutoff and not 1 / longest_length(SINGLE) < self._cutoff < longest_length(SINGLE):
            pairs.call.compute_in_float64()
        if not (cutoff or own.keys() & CUTOFFS):
            raise InputError(
                "NearField needs a cutoff: give it one, or pass target_cutoff= or source_cutoff="
            )
        if LISTED_BY_SOURCE in own:
            listed = pairs.add_indices(
                BY_SOURCE, own[LISTED_BY_SOURCE], -1, pairs.n_targets, pairs.rows.rank
            )
            pairs.rows.add("source", BY_SOURCE, BY_SOURCE, listed.shape, has_width=False)
            pairs.exclusion = BY_SOURCE
        self._excluded = self._read_pairs(own[EXCLUDED_PAIRS]) if EXCLUDED_PAIRS in own else None
        self._cell = cell
        if CELL in own or arrays.is_torch(cell):
            self._cell = pairs.call.parameter_array(own.get(CELL, cell), CELL)
            pairs.call.reads_values = True
        if self._cell is not None:
            self._check_cell(self._cell)
        elif any(periodic or ()):
            raise InputError(
                "periodic= needs a cell; give NearField one, or pass cell= to the call"
            )

    def _add_cutoff(self, side: str, name: str, value: ArrayLike) -> None:
        if not (isinstance(value, list | tuple) or len(getattr(value, "shape", ()))):
            self.pairs.call.reads_values |= arrays.is_array(value)
            if as_number(value, name) != 0:
                self._cutoff = max(self._cutoff, as_cutoff(value, name))
            return
        array = self.pairs.floats[name] = self.pairs.call.real_array(value, name)
        self.pairs.rows.add(side, name, name, array.shape, has_width=False)

    def _read_pairs(self, value: ArrayLike) -> Array:
        pairs, name = self.pairs, EXCLUDED_PAIRS
        is_empty = isinstance(value, list | tuple) and not value
        array = pairs.call.parameter_array(np.zeros((0, 2), int) if is_empty else value, name)
        if array.dtype.kind not in "iu" or array.shape[1:] != (2,):
            raise InputError(
                f"{name} must be integers of shape (k, 2), and is {array.dtype.name} of shape "
                f"{array.shape}"
            )
        if pairs.n_targets != pairs.n_sources:
            raise InputError(
                f"{name} leaves a pair out both ways, so the targets and the sources must be the "
                f"same particles; there are {pairs.n_targets} and {pairs.n_sources}"
            )
        pairs.call.reads_values = True
        return array

    def _check_cell(self, cell: Array) -> None:
        rows = self.pairs.rows
        if cell.dtype.kind == "c":
            raise InputError("cell is complex; pass real lattice vectors")
        check_cell_shape(cell.shape, self.pairs.dim)
        leading = cell.shape[:-2]
        fits = all(a in (1, b) for a, b in zip(leading[::-1], rows.batch[::-1], strict=False))
        if not fits or len(leading) > rows.rank + rows.is_ragged:
            batch = "a ragged batch" if rows.is_ragged else f"the batch axes {rows.batch}"
            raise InputError(f"cell has shape {cell.shape}, and the points have {batch}")

    def _lattice(self) -> Lattice:
        pairs, dim = self.pairs, self.pairs.dim
        if self._cell is None:
            return lattice_of(np.zeros((dim, dim)), None)
        cells = fetch_from(pairs.call, self._cell)
        if pairs.rows.rank and math.prod(cells.shape[:-2]) > 1:
            cells = np.broadcast_to(cells, (*pairs.rows.batch, dim, dim))
        lattice = lattice_of(cells, self._periodic)
        if np.abs(lattice.table).max(initial=0) > np.finfo(pairs.call.real_dtype).max:
            raise InputError(f"the cell is out of the range of {pairs.call.real_dtype}")
        return lattice

    @cached_property
    def _partners(self) -> np.ndarray:
        """For each particle, those that it leaves out, and then -1."""
        count = self.pairs.n_targets
        if self._excluded is None or not self._excluded.size:
            return np.zeros((count, 0), INDEX)
        listed = fetch_from(self.pairs.call, self._excluded)
        if not 0 <= listed.min() <= listed.max() < count:
            worst = listed.min() if listed.min() < 0 else listed.max()
            raise InputError(
                f"{EXCLUDED_PAIRS} has the index {worst}, and its range is 0 to {count - 1}"
            )
        listed = listed.astype(np.int64)
        keys = np.sort((listed << 32 | listed[:, ::-1]).ravel())
        keys = keys[np.diff(keys, prepend=-1) > 0]
        rows = keys >> 32
        counts = np.bincount(rows, minlength=count)
        if counts.max() > _PARTNERS[-1]:
            raise InputError(
                f"{EXCLUDED_PAIRS} gives particle {counts.argmax()} {counts.max()} partners, and "
                f"the limit is {_PARTNERS[-1]}; to leave out whole molecules, compare their "
                "numbers in the formula"
            )
        table = np.full((count, next(n for n in _PARTNERS if n >= counts.max())), -1, INDEX)
        table[rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]] = keys & 2**32 - 1
        return table

    @cached_property
    def search(self) -> Search:
        """Ask after the last array."""
        pairs, lattice, rows = self.pairs, self._lattice(), self.pairs.rows
        sides = tuple(name.removesuffix("_cutoff") for name in CUTOFFS if name in pairs.floats)
        partners = self._partners.shape[1]
        near = Neighbourhood(lattice.periodic, (), sides, pairs.exclusion, partners)
        search = Search(
            pairs.call.real_dtype,
            near,
            lattice,
            self._cutoff,
            (pairs.n_targets, pairs.n_sources),
            rows.batch,
            rows.clouds(),
            pairs.are_same and pairs.share_batch,
            pairs.interaction.weight + partners,
        )
        undivided = (a for a in near.shifted if a >= AXES and a not in lattice.tilted)
        folded = tuple(filter(search.has_one_image, undivided))
        search = replace(search, near=replace(near, folded=folded))
        return replace(search, near=search.leaving_out(pairs.exclusion))

    def geometry(self) -> Plan:
        """The call's inputs, and the setup that finds the neighbours."""
        search = self.search
        grid = grid_for(search)
        plan = search.inputs()
        plan.setup = grid_setup(search, grid) if grid else tree_setup(search)
        if search.near.partners:
            plan.inputs["partners"] = self._partners, INDEX
        return plan.after(self.pairs.geometry())
