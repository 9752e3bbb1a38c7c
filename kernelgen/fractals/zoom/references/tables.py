"""Pack the reference orbits and their skips into the arrays that a deep zoom's kernels read."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import numpy as np

from kernelgen.fractals.zoom.formulas.difference import symbol
from kernelgen.fractals.zoom.references.lengths import references_of, wide_number
from kernelgen.fractals.zoom.references.precise import MARGIN, Center
from kernelgen.fractals.zoom.references.skips import Level, Maps, SkipBuilder, room_to_edge
from kernelgen.fractals.zoom.wide import NOTHING, WideArray
from kernelgen.symbolic.lowering.tape import INDEX

#: Each of these arrays has a row for each image.
PER_IMAGE = ("spans", "bands", "constants")

#: A skip costs as much as several plain steps. A pixel starts to skip where most skips of the
#: first of these lengths hold, and stops where most of the second fail.
_WORTH_SKIPPING = 24, 12
_KEPT_TABLES = 2


@dataclass(frozen=True)
class Request:
    """All that decides the tables. The tiles of a view share them."""

    #: One for each image.
    centers: tuple[Center, ...]
    spacing: Decimal
    #: No pixel is farther from the centre than 2^extent pixels, or takes more than so many steps.
    extent: int
    steps: int
    real_dtype: np.dtype


@dataclass(frozen=True)
class Tables:
    """A wide number lies in an array as the real part, the imaginary part and the exponent.

    reference       each row's columns as floats
    wide_reference  those as wide numbers, then the margin's mantissa and exponent
    rooms           for each row, a delta that can neither escape nor need to rebase
    first_skips     for each row, the place just before its skips, which go from short to long
    skip_radii      for each place, the greatest exponent of a delta that its skip can take
    skip_lengths    the steps that it skips
    skips           A and B as wide numbers, then the further terms. Between two rows' skips there
                    is one that no delta can take, and that changes nothing.
    spans           the first and last row of the centre's orbit, and of each anchor's
    bands           the exponents of delta below which a pixel starts to skip, and goes on skipping
    constants       as wide numbers
    """

    arrays: dict[str, np.ndarray]
    scalars: dict[str, float]


_kept: dict[Request, Tables] = {}
_lock = threading.Lock()


def tables_for(request: Request, show: Callable[[float], None]) -> Tables:
    """`show` gets the share of the work that is done."""
    with _lock:
        _kept[request] = _kept.pop(request) if request in _kept else _Packer(request, show).tables()
        if len(_kept) > _KEPT_TABLES:
            del _kept[next(iter(_kept))]
        return _kept[request]


def lowest_exponent(real_dtype: np.dtype) -> int:
    """Of a delta that floats can step: what underflows beside it is less than its rounding."""
    info = np.finfo(real_dtype)
    return info.minexp + info.nmant + 8


def _parts(numbers: Sequence[WideArray]) -> list[np.ndarray]:
    return [part for x in numbers for part in (x.mantissa.real, x.mantissa.imag, x.exponent)]


class _Packer:
    def __init__(self, request: Request, show: Callable[[float], None]) -> None:
        self._request, self._show, self._spacing = request, show, wide_number(request.spacing)
        self._shift = WideArray(np.ones(()), self._spacing.exponent + 1 + request.extent)
        self._pieces: dict[str, list[np.ndarray]] = {}
        self._n_rows = self._n_skips = self._n_levels = 0

    def tables(self) -> Tables:
        for k, center in enumerate(self._request.centers):
            self._add_image(center, partial(self._show_image, k))
        # A kernel reads one row ahead.
        for name in ("reference", "wide_reference", "rooms", "first_skips"):
            self._add(name, self._pieces[name][-1][-1:])
        scalars: dict[str, float] = {"n_reference": self._n_rows + 1, "n_skips": self._n_skips}
        scalars |= {"n_levels": self._n_levels, "spacing_exponent": self._spacing.exponent.item()}
        scalars["shift_exponent"] = self._shift.exponent.item()
        arrays = {name: np.concatenate(pieces) for name, pieces in self._pieces.items()}
        return Tables(arrays, scalars)

    def _show_image(self, image: int, done: float) -> None:
        self._show((image + min(done, 1)) / len(self._request.centers))

    def _add(self, name: str, array: np.ndarray) -> None:
        dtype = INDEX if array.dtype.kind == "i" else self._request.real_dtype
        with np.errstate(over="ignore"):
            self._pieces.setdefault(name, []).append(array.astype(dtype, copy=False))

    def _add_image(self, center: Center, show: Callable[[float], None]) -> None:
        request = self._request
        found = references_of(center, request.spacing, request.steps, request.real_dtype, show)
        builder = SkipBuilder(found.orbits, self._shift, request.real_dtype)
        orbits, spans, bands = [found.central, *found.anchored], {}, []
        for rows in {id(rows): rows for rows in orbits}.values():
            spans[id(rows)] = self._n_rows, self._n_rows + len(rows.mantissa) - 1
            levels = builder.levels(rows)
            self._add_rows(center, rows)
            self._add_skips(center, levels, len(rows.mantissa))
            bands.append([_typical_radius(levels, length) for length in _WORTH_SKIPPING])
        self._add("spans", np.array([[spans[id(rows)] for rows in orbits]]))
        start, stop = np.max(bands, axis=0, initial=lowest_exponent(request.real_dtype))
        self._add("bands", np.array([[start, max(start, stop)]], float))
        names = (symbol("constant", k) for k in range(len(center.difference.constants)))
        if constants := [found.orbits.values[name] for name in names]:
            self._add("constants", np.array([_parts(constants)]))

    def _add_rows(self, center: Center, rows: WideArray) -> None:
        columns, margin = rows[:, :MARGIN], rows[:, MARGIN]
        wide = _parts([columns[:, k] for k in range(columns.mantissa.shape[1])])
        self._add("wide_reference", np.column_stack([*wide, margin.mantissa.real, margin.exponent]))
        with np.errstate(over="ignore", invalid="ignore"):
            floats = np.ascontiguousarray(columns.rounded()).view(float)
        floats[abs(floats) < np.finfo(self._request.real_dtype).tiny] = 0
        self._add("reference", floats)
        halfway = rows[:, [*center.difference.anchors]].bits().min(axis=1) - 1
        # At the last row all rebase, but only to the first anchor.
        halfway[-1] = np.inf if len(center.difference.anchors) == 1 else NOTHING
        self._add("rooms", np.exp2(np.minimum(halfway, room_to_edge(rows, center.radius))))
        self._n_rows += len(floats)

    def _add_skips(self, center: Center, levels: list[Level], n_rows: int) -> None:
        # Two places stand first, for the rows that have no skip.
        starts = levels[0].cuts[:-1] if levels else np.zeros(0, int)
        stops = np.r_[-1, -1, starts]
        idle = Maps.identity(center.difference, np.full(len(stops), 2 * NOTHING))
        rows = np.concatenate([*(level.cuts[:-1] for level in levels), stops])
        lengths = np.concatenate([*(np.diff(level.cuts) - 1 for level in levels), 0 * stops])
        order = np.argsort(rows, kind="stable")
        maps = Maps.joined([*(level.rests for level in levels), idle])[order]
        # A mantissa is below 2.
        maps = maps.within(np.floor(maps.radius) - 1)
        firsts = np.zeros(n_rows, int)
        firsts[starts] = np.searchsorted(rows[order], starts) - 1
        self._add("first_skips", self._n_skips + firsts)
        self._add("skip_radii", maps.radius)
        self._add("skip_lengths", lengths[order])
        series = [part for each in maps.terms for part in (each.real, each.imag)]
        self._add("skips", np.column_stack([*_parts([*maps.a, *maps.b]), *series]))
        self._n_skips += len(order)
        self._n_levels = max(self._n_levels, len(levels))


def _typical_radius(levels: list[Level], length: int) -> float:
    """That of the finest level whose skips are so long on average."""
    long_enough = (level for level in levels if level.cuts[-1] >= length * (len(level.cuts) - 1))
    return next((np.floor(np.median(level.rests.radius)) - 1 for level in long_enough), NOTHING)
