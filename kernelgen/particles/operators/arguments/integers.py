"""Keep integers exact where a formula tells neighbouring ones apart, as it does with labels.

Kernels compute in floats. Large integers are first replaced by small ones that give the same
result. Where there are none, the call computes in float64, and beyond that it is refused.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.workspace import fetch_from
from kernelgen.ir.plan import Source
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.kernels import symbols
from kernelgen.symbolic.notation import ComponentSum, LongColumn

#: Below these, float32 and float64 tell every integer from the next.
_IN_SINGLE, _IN_DOUBLE = 2**24, 2**53
#: Renumbering leaves smaller labels alone, so that a formula may compare with them.
_KEPT = 2**16

#: These change by no more than a rounding when their argument is rounded.
_TAME = (
    sp.Abs,
    sp.log,
    sp.Min,
    sp.Max,
    sp.Piecewise,
    sp.conjugate,
    sp.re,
    sp.im,
    ComponentSum,
    LongColumn,
)


@dataclass(frozen=True)
class _Group:
    """Per-point data and parameters whose last digits matter, and that the formula combines."""

    names: frozenset[str]
    #: Whether the formula only compares them, with each other and with small numbers.
    only_compared: bool
    #: Whether adding one number to all of them changes nothing.
    only_subtracted: bool


def may_round(value: Source) -> bool:
    """Whether this is an integer, or an array of a type of them that float32 cannot hold."""
    if isinstance(value, tuple):
        return any(map(may_round, value))
    if isinstance(value, np.generic) or not hasattr(value, "dtype"):
        return isinstance(value, numbers.Integral)
    return bool(value.dtype.kind in "iu" and value.dtype.itemsize > 2)


def keep_points_exact(call: CallArrays, points: Source, name: str) -> None:
    for column in points if isinstance(points, tuple) else (points,):
        if may_round(column):
            _make_room(call, fetch_from(call, column), name)


def kept_exact(
    call: CallArrays, interaction: Interaction, values: Mapping[str, Source | complex]
) -> dict[str, Any]:
    """Replacements for some of the call's per-point data and parameters."""
    replacements: dict[str, Any] = {}
    for group in _groups(interaction):
        names = [name for name in sorted(group.names) if may_round(values[name])]
        found = {name: fetch_from(call, values[name]) for name in names}
        if all(_size(integers) < _IN_SINGLE for integers in found.values()):
            continue
        if len(names) == len(group.names) and all(a.dtype.kind != "f" for a in found.values()):
            if group.only_compared:
                replacements |= (found := _renumbered(found))
            elif group.only_subtracted:
                replacements |= (found := _centred(found))
        for name, integers in found.items():
            _make_room(call, integers, name)
    return replacements


def _size(integers: np.ndarray) -> int:
    return max(-int(integers.min(initial=0)), int(integers.max(initial=0)))


def _make_room(call: CallArrays, integers: np.ndarray, name: str) -> None:
    size = _size(integers)
    if size >= _IN_SINGLE:
        call.compute_in_float64()
    if size > _IN_DOUBLE:
        rounded = next((n for n in integers.ravel().tolist() if float(n) != n), None)
        if rounded is not None:
            raise InputError(
                f"{name} has the integer {rounded}, which float64 cannot hold; subtract an offset "
                "from it, or convert it to floats if its last digits do not matter"
            )


def _in_one_type(found: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """NumPy would combine uint64 with a signed type as floats."""
    fits = all(_size(integers) < 2**63 for integers in found.values())
    return {name: array.astype(np.int64 if fits else object) for name, array in found.items()}


def _renumbered(found: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Labels in the same order, with no gaps between the large ones."""
    found = _in_one_type(found)
    labels = np.unique(np.concatenate([array.ravel() for array in found.values()]))
    below, above = np.count_nonzero(labels < -_KEPT), np.count_nonzero(labels > _KEPT)
    kept = labels[below : len(labels) - above].astype(np.int64)
    new = np.r_[np.arange(-below, 0) - _KEPT, kept, np.arange(above) + _KEPT + 1]
    return {name: np.asarray(new[labels.searchsorted(array)]) for name, array in found.items()}


def _centred(found: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    found = _in_one_type(found)
    ends = [int(end) for a in found.values() if a.size for end in (a.min(), a.max())]
    # From the least, so that the differences are no larger than the integers themselves.
    if max(ends) - min(ends) >= 2**63:
        return found
    return {name: np.asarray(array - min(ends), np.int64) for name, array in found.items()}


@lru_cache(maxsize=256)
def _groups(interaction: Interaction) -> tuple[_Group, ...]:
    data = dict(interaction.source_data + interaction.target_data)
    owners = {
        symbol: name
        for name, width in (dict.fromkeys(interaction.parameters, 1) | data).items()
        for symbol in (*symbols.components(name, width), symbols.running(name))
    }
    linked: list[set[str]] = []
    for entry in interaction.entries if data else ():
        for node in sp.preorder_traversal(entry):
            names = {owners[symbol] for symbol in _magnified(node, owners.keys())}
            if not names.isdisjoint(data):
                joined = names.union(*(other for other in linked if other & names))
                linked = [joined, *(other for other in linked if not other & names)]

    def group(names: set[str]) -> _Group:
        members = {symbol for symbol, name in owners.items() if name in names}
        return _Group(
            frozenset(names),
            all(_is_only_compared(entry, members) for entry in interaction.entries),
            all(_is_only_subtracted(entry, members) for entry in interaction.entries),
        )

    return tuple(map(group, linked))


def _magnified(node: sp.Basic, values: Set[sp.Symbol]) -> Iterator[sp.Symbol]:
    """The values whose rounding this operation can magnify without bound.

    One that meets a coordinate first is left out, since that is rounded as much.
    """
    parts = [part for part in node.args if part.free_symbols <= values]
    if node.is_Add or node.is_Relational:
        parts = parts if len(parts) > 1 else []
    elif node.is_Pow:
        parts = [part for part in parts if part is node.exp]
    elif not isinstance(node, sp.Function) or isinstance(node, _TAME) or node.is_Boolean:
        parts = []
    for part in parts:
        yield from part.free_symbols


def _is_only_compared(node: sp.Basic, members: Set[sp.Symbol]) -> bool:
    if node.is_Relational and all(
        side in members or (side.is_Number and abs(side) <= _KEPT) for side in node.args
    ):
        return True
    if isinstance(node, sp.Eq | sp.Ne) and (gap := node.lhs - node.rhs).is_Add:
        first, second, *others = gap.args
        if not others and ({first, -second} <= members or {-first, second} <= members):
            return True
    return node not in members and all(_is_only_compared(part, members) for part in node.args)


def _is_only_subtracted(node: sp.Basic, members: Set[sp.Symbol]) -> bool:
    parts = node.args
    if node.is_Add or node.is_Relational:
        terms = sp.Add.make_args(node if node.is_Add else node.lhs - node.rhs)
        split = [term.as_coeff_Mul() for term in terms]
        if sum(weight for weight, rest in split if rest in members) != 0:
            return False
        parts = [rest for _, rest in split if rest not in members]
    return node not in members and all(_is_only_subtracted(part, members) for part in parts)
