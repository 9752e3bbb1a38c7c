"""The arrays that a kernel's formula may name: the points, their data, and shared data."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from kernelgen.errors import FormulaError, InputError
from kernelgen.execution.checks import as_count
from kernelgen.ir.plan import Shape
from kernelgen.particles.kernels import symbols
from kernelgen.particles.kernels.symbols import Data

MAX_DIM = MAX_COMPONENTS = 4096
MAX_SHARED = 2**14

#: As users declare them: a width or `int` for each name, and a length or a shape for each.
Widths: TypeAlias = Mapping[str, int | type[int]]
Shapes: TypeAlias = Mapping[str, int | Sequence[int]]

Shared: TypeAlias = tuple[tuple[str, Shape], ...]


@dataclass(frozen=True)
class Declarations:
    dim: int
    source_data: Data = ()
    target_data: Data = ()
    shared_data: Shared = ()
    #: The per-point data that are integers.
    integers: frozenset[str] = frozenset()

    @staticmethod
    def checked(
        dim: int, source_data: Widths | None, target_data: Widths | None, shared_data: Shapes | None
    ) -> Declarations:
        dim = as_count(dim, "dim", 1, MAX_DIM)
        sources, targets = _items(source_data, "source_data"), _items(target_data, "target_data")
        return Declarations(
            dim,
            tuple((name, _width(name, width)) for name, width in sources),
            tuple((name, _width(name, width)) for name, width in targets),
            tuple((n, _shape(n, shape)) for n, shape in _items(shared_data, "shared_data")),
            frozenset(name for name, width in sources + targets if width is int),
        )

    def as_keywords(self) -> dict[str, dict[str, Any]]:
        """What `Kernel` takes, with those left out that are empty."""
        sides = {"source_data": self.source_data, "target_data": self.target_data}
        found: dict[str, dict[str, Any]] = {
            side: {name: int if name in self.integers else width for name, width in data}
            for side, data in sides.items()
        }
        found["shared_data"] = {n: s if s[1:] else s[0] for n, s in self.shared_data}
        return {option: names for option, names in found.items() if names}

    @cached_property
    def vectors(self) -> dict[str, int]:
        """The length of each array with one axis, which may be 1. x, y and d are among them."""
        shared = {name: shape[0] for name, shape in self.shared_data if not shape[1:]}
        return dict.fromkeys("xyd", self.dim) | dict(self.source_data + self.target_data) | shared

    @cached_property
    def owners(self) -> dict[str, tuple[str, int]]:
        """The vector and the place of each name such as x0 or v2."""
        data = [*self.source_data, *self.target_data]
        data += [(name, shape[0]) for name, shape in self.shared_data if not shape[1:]]
        owners = [
            (n if width == 1 else f"{n}{k}", (n, k)) for n, width in data for k in range(width)
        ]
        names = [name for name, _ in owners] + [name for name, width in data if width > 1]
        names += [name for name, shape in self.shared_data if shape[1:]]
        reserved = "I", "pi", *"xyd" * (self.dim > symbols.LONGEST_WRITTEN_OUT)
        for name, count in Counter(names).items():
            if symbols.is_geometric(name) or name in reserved or count > 1:
                raise FormulaError(f"the name {name} has two meanings; rename the data")
        return dict(owners) | {f"{n}{k}": (n, k) for n in "xyd" for k in range(self.dim)}

    def parameters_among(self, used: Iterable[str]) -> tuple[str, ...]:
        """The names that have no other meaning. One that only looks as if it had is refused."""
        names = sorted(n for n in {*used} - self.owners.keys() - {"r"} if not n.endswith("]"))
        widths = {name: width for name, width in self.vectors.items() if name in self.names}
        for name in names:
            if symbols.is_geometric(name):
                raise FormulaError(
                    f"{name} does not exist in {self.dim} dimensions, where the last is "
                    f"{name[0]}{self.dim - 1}"
                )
            for stem, width in widths.items():
                if width > 1 and re.fullmatch(re.escape(stem) + "[0-9]*", name):
                    raise FormulaError(
                        f"{name} does not exist: the components are {stem}0 to {stem}{width - 1}, "
                        f"and {stem} is the whole vector inside dot, norm, vector and the like"
                    )
            if name in self.names:
                raise FormulaError(f"{name} is a table; give its indices, as in {name}[i, j]")
        return tuple(names)

    @cached_property
    def names(self) -> dict[str, Any]:
        """The declared arrays, by the names that a call passes them under."""
        return dict(self.source_data + self.target_data) | dict(self.shared_data)

    def with_like(self, name: str, new: str) -> Declarations:
        """With one more array that is like this one, if this one is declared."""

        def extended(data: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
            return *data, *((new, size) for own, size in data if own == name)

        sources, targets = extended(self.source_data), extended(self.target_data)
        return Declarations(self.dim, sources, targets, extended(self.shared_data), self.integers)

    def with_data(self, side: str, widths: Mapping[str, int]) -> Declarations:
        """With more data on the side of the "target" or the "source"."""
        if side == "target":
            return replace(self, target_data=(*self.target_data, *widths.items()))
        return replace(self, source_data=(*self.source_data, *widths.items()))

    def swapped(self) -> Declarations:
        """With the sources and the targets in each other's place."""
        return Declarations(
            self.dim, self.target_data, self.source_data, self.shared_data, self.integers
        )

    def joined(self, *others: Declarations) -> Declarations:
        """Those of kernels that are used together, and so must agree."""
        every = self, *others
        joined = Declarations(
            self.dim,
            tuple(sorted({entry for each in every for entry in each.source_data})),
            tuple(sorted({entry for each in every for entry in each.target_data})),
            tuple(sorted({entry for each in every for entry in each.shared_data})),
            self.integers.union(*(other.integers for other in others)),
        )
        names = Counter(n for n, _ in joined.source_data + joined.target_data + joined.shared_data)
        for name in sorted(name for name, count in names.items() if count > 1):
            raise two_meanings(name)
        return self if joined == self else joined


def two_meanings(name: str) -> FormulaError:
    return FormulaError(
        f"{name} means different things in these kernels; declare it alike, or rename it"
    )


def _items(data: Mapping[str, Any] | None, option: str) -> list[tuple[str, Any]]:
    if not isinstance(data, Mapping | None):
        raise InputError(f"{option} maps names to widths, as in {{'m': 1, 'v': 3}}, not {data!r}")
    return sorted(((str(name), size) for name, size in (data or {}).items()), key=lambda e: e[0])


def _width(name: str, width: object) -> int:
    return 1 if width is int else as_count(width, f"the width of {name}", 1, MAX_COMPONENTS)


def _shape(name: str, given: object) -> Shape:
    lengths = given if isinstance(given, tuple | list) and given else [given]
    shape = tuple(as_count(n, f"each length of {name}", 1, MAX_SHARED) for n in lengths)
    if math.prod(shape) > MAX_SHARED:
        raise InputError(f"{name} has {math.prod(shape)} entries, and the limit is {MAX_SHARED}")
    return shape
