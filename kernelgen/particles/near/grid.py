"""The search for one cloud with one cutoff. The host reads only a few numbers, so it is replayed.

Space is cut into columns that are a cutoff wide, and the points of a column are sorted along it,
by slices. A box is a run of targets in one column, so nearly every box is full. Its neighbours are
one range in each of the columns around it. Empty space costs nothing, since ranges are found by
bisection. An open axis wraps too, which at worst adds pairs that the cutoff then drops.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.plan import (
    Host,
    HostStep,
    Launch,
    Readback,
    Scalars,
    Scan,
    Scratch,
    Size,
    Sort,
    Step,
)
from kernelgen.particles.geometry.frame import WIDE
from kernelgen.particles.geometry.ordering import SIDES
from kernelgen.particles.geometry.rows import helper
from kernelgen.particles.near.grid_kernels import (
    SLICES,
    ColumnKeysSpec,
    ColumnOrderSpec,
    ColumnRangesSpec,
)
from kernelgen.particles.near.neighbourhood import BOX_WIDTH
from kernelgen.particles.near.search import AXES, Search, chunk_edges
from kernelgen.symbolic.lowering.tape import INDEX

#: Columns are this much wider than the cutoff, so that rounding cannot hide a neighbour.
_MARGIN = 1.001
#: Along one axis, so that three fit a key.
_MOST_CELLS = 2**20
#: An open axis wraps so late that sources along a line would leave at most this many in a cutoff.
_WRAPPED = 128
_LAST = slice(-1, None)

_Arrays = dict[str, tuple[Size, np.dtype]]


class Grid(NamedTuple):
    #: Along each axis, the `cells`, their `density`, and the `first_bit` and `mask` of its field.
    scalars: Scalars
    key_dtype: np.dtype


def grid_for(search: Search) -> Grid | None:
    """None if the grid does not suit."""
    near, lattice, eps = search.near, search.lattice, float(np.finfo(search.real_dtype).eps)
    if near.cutoffs or search.clouds.is_batch or not (search.cutoff and all(search.counts)):
        return None
    # A wrapped point lies within these bounds, and an open axis must have none.
    extents = np.abs(lattice.vectors[0]).sum(axis=0)
    if any(a >= AXES for a in near.shifted) or extents[~np.array(near.periodic)].any():
        return None
    scalars: Scalars = {}
    first_bit, around = 0, 2 ** (max(search.counts[1] - 1, 1024) // _WRAPPED).bit_length()
    for axis in range(min(near.dim, AXES)):
        slices, width = 1 if axis else SLICES, _MARGIN * search.cutoff
        cells, density = min(slices * around, _MOST_CELLS), slices / width
        if near.periodic[axis]:
            share = width / lattice.widths[axis]
            rounding = 8 * eps * float(np.abs(lattice.reciprocals[0, axis]) @ extents)
            cells = density = slices * math.floor(1 / (share + rounding))
            # A box may reach across one end of its column, but not both.
            if not (1 if axis else 2) * slices <= cells <= _MOST_CELLS or rounding > share / 2:
                return None
        bits = (cells - 1).bit_length()
        own = {
            "cells": cells,
            "density": float(density),
            "first_bit": first_bit,
            "mask": 2**bits - 1,
        }
        scalars |= {f"{name}{axis}": value for name, value in own.items()}
        first_bit += bits
    # Narrow keys take half the passes to sort. The end of the last column must fit too.
    return Grid(scalars, INDEX if first_bit <= 30 else WIDE)


def grid_setup(search: Search, grid: Grid) -> list[Step]:
    scalars, kinds = grid.scalars, (search.real_dtype, grid.key_dtype)
    near, points, real_dtype = search.near.of_lattice(), search.points, search.real_dtype
    steps: list[Step] = [HostStep("chooses box_size", partial(_size, search), is_settled=True)]
    for side in points.sides:
        n, order, keys = points.count(side), points.order(side), f"{side}_keys"
        wrapped = "wrapped" if any(near.periodic) else f"{side}s"
        made: _Arrays = dict.fromkeys(("keys", keys), ((n,), grid.key_dtype))
        made[order] = (n,), INDEX
        made |= {"wrapped": ((n, near.dim), real_dtype)} if any(near.periodic) else {}
        made[points.sorted(side)] = (n, near.dim), real_dtype
        made |= {"opens": ((n,), INDEX)} if side == "target" else {}
        arrays = {"points": wrapped, "order": order, "sorted_keys": keys}
        arrays["sorted_points"] = points.sorted(side)
        sizes = scalars | {"n_points": n}
        steps += [
            Scratch(made),
            helper(ColumnKeysSpec(*kinds, near), n, {"points": f"{side}s"}, **sizes),
            Sort("keys", order, is_stable=False),
            helper(ColumnOrderSpec(*kinds, near.dim, side == "target"), n, arrays, **sizes),
        ]
    ranges = ColumnRangesSpec(*kinds, near)
    tables: _Arrays = {
        "boxes": (("n_boxes", BOX_WIDTH), INDEX),
        "neighbours": (("n_neighbours", near.neighbour_width), INDEX),
        "source_counts": (("n_boxes",), WIDE),
    }
    halvings = {f"{side}_halvings": (points.count(side) - 1).bit_length() for side in SIDES}
    arrays = {"source_keys": f"{points.sides[-1]}_keys"}
    count = partial(_count_boxes, ranges.most_ranges)
    return [
        *steps,
        Scratch({"box_numbers": ((points.n_targets,), INDEX)}),
        Scan("opens", "box_numbers"),
        Readback("takes n_boxes from the last of box_numbers", "box_numbers", _LAST, count),
        *[Readback("checks that no key is -1", "source_keys", slice(1), _check_sources)]
        * (not points.are_same),
        Scratch(tables),
        Launch(ranges, ("n_boxes",), arrays=arrays, scalars=scalars | halvings, is_auxiliary=True),
        HostStep("cuts a long sum into chunks", partial(_finish, search), is_settled=True),
    ]


def _size(search: Search, host: Host) -> None:
    host.scalars["box_size"] = search.box_size(host.device)


def _not_finite(name: str) -> InputError:
    return InputError(f"{name} has a NaN or infinite coordinate, which lies in no cell")


def _count_boxes(most_ranges: int, last: np.ndarray) -> Scalars:
    if (count := int(last[0])) < 0:
        raise _not_finite("targets")
    # Rounded up, so that it seldom changes when the points move. The extra boxes are empty.
    step = 1 << max(count.bit_length() - 4, 0)
    count = -(-count // step) * step
    return {"n_boxes": count, "n_neighbours": count * most_ranges}


def _check_sources(first_key: np.ndarray) -> Scalars:
    if first_key[0] < 0:
        raise _not_finite("sources")
    return {}


def _finish(search: Search, host: Host) -> Iterator[Step]:
    points, at_once = search.points, search.sources_at_once(host)
    host.forget("keys", "opens", "box_numbers", *(f"{side}_keys" for side in points.sides))
    host.forget(*["wrapped"] * any(search.near.periodic))
    if host.scalars["n_boxes"] * points.n_sources > at_once:
        edges = partial(chunk_edges, at_once=at_once)
        yield Readback("adds up source_counts", "source_counts", slice(None), edges)
