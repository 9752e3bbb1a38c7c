"""Find with isl where a loop's iterations touch each other's data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import islpy as isl
import pymbolic.primitives as p

from kernelgen.transforms.analysis.accesses import Access
from kernelgen.transforms.analysis.regions import Regions

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


@dataclass(frozen=True)
class Dependence:
    """Two iterations of a loop touch one entry, and at least one of them writes it."""

    loop: str
    earlier: Access
    later: Access
    #: The least number of iterations between them, if that is a constant.
    distance: int | None
    #: Whether the indices are affine, so that the two do meet.
    is_certain: bool

    def __str__(self) -> str:
        def verb(access: Access) -> str:
            return "writes" if access.is_write else "reads"

        first = f"iteration {self.loop} {verb(self.earlier)} {_text(self.earlier)}"
        if not self.is_certain:
            other = f"another {verb(self.later)} as {_text(self.later)}"
            return f"{first}, which may be the entry that {other}"
        when = f"iteration {self.loop} + {self.distance}" if self.distance else "a later one"
        alias = f" as {_text(self.later)}" * (self.later.place != self.earlier.place)
        return f"{first}, which {when} {verb(self.later)}{alias}"


def _text(access: Access) -> str:
    return str(access.place).replace("+ -", "- ").replace("+ (-1)*", "- ")


def dependence(
    regions: Regions, accesses: Sequence[Access], loop: str, fixed: int
) -> Dependence | None:
    """One among a variable's accesses inside the loop, with the outer `fixed` loops at rest."""
    pairs = product(zip(accesses, regions.comparable(accesses), strict=True), repeat=2)
    # A value that flows from one iteration to another tells the reader most.
    for (a, by_a), (b, by_b) in sorted(pairs, key=lambda x: x[1][0].is_write - x[0][0].is_write):
        if not (a.is_write or b.is_write):
            continue
        meetings = by_a.apply_range(by_b.reverse())
        for depth in range(fixed):
            meetings = meetings.equate(_IN, depth, _OUT, depth)
        meetings = _along(_along(meetings, _IN, a, loop), _OUT, b, loop).order_lt(_IN, 0, _OUT, 0)
        if not meetings.is_empty():
            distances = meetings.deltas()
            least = distances.dim_min_val(0).to_python()
            is_constant = distances.lexmin() <= distances.fix_val(isl.dim_type.set, 0, least)
            is_certain = all(_is_known(regions, access) for access in (a, b))
            return Dependence(loop, a, b, int(least) if is_constant else None, is_certain)
    return None


def _along(meetings: isl.Map, side: isl.dim_type, access: Access, loop: str) -> isl.Map:
    depth = access.loops.index(loop)
    inner = len(access.loops) - depth - 1
    return meetings.project_out(side, depth + 1, inner).project_out(side, 0, depth)


def _is_known(regions: Regions, access: Access) -> bool:
    if isinstance(access.place, p.Subscript):
        return all(index is not None for index in regions.indices(access))
    return getattr(regions.kernel.get_var_descriptor(access.name), "shape", ()) == ()
