"""Decide what the columns of a table or of a list of points stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelgen.errors import InputError
from kernelgen.io.particles import point_lists
from kernelgen.io.particles.columns import (
    AXES,
    ArrayColumns,
    Columns,
    TextColumns,
    places_in,
    plain,
)
from kernelgen.io.particles.record import Particles


@dataclass
class TableFile:
    #: The lines of a text, or the bytes of a .npy file.
    content: list[str] | bytes
    suffix: str
    #: Set if the file also looks like another format, which then wins unless q is named.
    needs_charges: bool = False

    @property
    def is_point_list(self) -> bool:
        return self.suffix in point_lists.SUFFIXES and isinstance(self.content, list)

    @cached_property
    def columns(self) -> Columns:
        content = self.content
        return ArrayColumns(content) if isinstance(content, bytes) else TextColumns(content)

    def charges(self) -> Particles:
        """The columns x, y[, z] and q alone, in the file's own precision."""

        def unnamed(width: int) -> Sequence[str]:
            if width not in (3, 4):
                raise _unclear(width)
            return [*AXES[: width - 1], "q"]

        *axes, charges = self._leading(lambda names: [*_axes(names), "q"], unnamed)
        return Particles(_points(axes), {"charge": charges})

    def points(self, dim: int) -> Particles:
        """The columns of the coordinates alone, in the file's own precision."""

        def axes(do_fit: bool) -> Sequence[str]:
            if not do_fit:
                raise wrong_dimension(dim)
            return AXES[:dim]

        # Without names, x, y, z in 3D and x, y, q in 2D look alike.
        found = self._leading(
            lambda names: axes(dim == 3 or "z" not in names),
            lambda width: axes(width in (dim, 4 * (dim == 3))),
        )
        return Particles(_points(found))

    def particles(self) -> Particles:
        """Every column. In a list of points, the first three are always x, y and z."""
        columns = self._counted_columns()
        if columns.header is not None:
            names = list(map(plain, columns.header))
        elif self.is_point_list and columns.width >= 3:
            names = point_lists.column_names(self.suffix, columns.width)
        elif columns.width in (2, 3, 4):
            names = [*AXES[: max(2, columns.width - 1)], "q"][: columns.width]
        else:
            raise _unclear(columns.width)
        axes = _axes(names)
        needed = [*axes, *["q"] * ("q" in names or self.needs_charges)]
        places = places_in(columns.header or names, needed)
        found = columns.numbers(places, needed)
        positions = _points(found[: len(axes)]).astype(float, copy=False)
        if columns.header is None and columns.width > 4:
            _refuse_numbering(positions[:, 0])

        data = (
            {"charge": found[-1].astype(np.result_type(found[-1], float))} if "q" in names else {}
        )
        others = [k for k in range(columns.width) if k not in places]
        for k, values in zip(others, columns.anything(others), strict=True):
            is_unique = names[k] and names.count(names[k]) == 1
            data[names[k] if is_unique else f"column{k + 1}"] = values
        return Particles(positions, data)

    def _counted_columns(self) -> Columns:
        if self.is_point_list and isinstance(self.content, list):
            lines = point_lists.without_counts(self.content)
            if lines is not self.content:
                return TextColumns(lines)
        return self.columns

    def _leading(
        self,
        named: Callable[[Sequence[str]], Sequence[str]],
        unnamed: Callable[[int], Sequence[str]],
    ) -> list[np.ndarray]:
        """The two functions give the names that are wanted, from the header or from the width."""
        columns = self.columns
        if columns.header is None:
            wanted = unnamed(columns.width)
            return columns.numbers(range(len(wanted)), wanted)
        wanted = named(list(map(plain, columns.header)))
        return columns.numbers(places_in(columns.header, wanted), wanted)


def wrong_dimension(dim: int) -> InputError:
    return InputError(f"the sources are in {dim}D, so expected columns {', '.join(AXES[:dim])}")


def _axes(names: Sequence[str]) -> Sequence[str]:
    return AXES[: 2 + ("z" in names)]


def _points(axes: Sequence[np.ndarray]) -> np.ndarray:
    points = np.column_stack(axes)
    if points.imag.any():
        raise InputError("the coordinates are complex")
    return points.real


def _unclear(width: int) -> InputError:
    return InputError(
        f"{width} columns with no header; expected x, y, q or x, y, z, q, or a header that names "
        "them"
    )


def _refuse_numbering(first: np.ndarray) -> None:
    if len(first) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all():
        raise InputError(
            "the first column counts the rows, so it may not be x; add a header such as id,x,y,z,q"
        )
