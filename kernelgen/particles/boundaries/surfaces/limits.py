"""How large a surface may be."""

from kernelgen.errors import InputError
from kernelgen.particles.boundaries.elements import Element, Triangle

MAX_NODES = 10**7
MAX_TRIANGLES, MAX_PATCHES = 4 * 10**6, 50_000
MAX_TRIANGLE_ORDER, MAX_PATCH_ORDER = 8, 16
MAX_LEVELS = 20
#: The search for cavities grows a little faster than the number of closed pieces.
MAX_SHELLS = 20_000
#: Between these sizes, the fourth power of a length stays in float64's range.
_SMALLEST, _LARGEST = 1e-50, 1e50


def most_panels(element: Element) -> int:
    most = MAX_TRIANGLES if isinstance(element, Triangle) else MAX_PATCHES
    return min(most, MAX_NODES // element.size)


def check_count(panels: float, most: int) -> None:
    if panels > most:
        raise InputError(
            f"the surface would be too large: the limits are {MAX_TRIANGLES:,} triangles or "
            f"{MAX_PATCHES:,} curved patches, and {MAX_NODES:,} nodes. Use fewer, larger panels or "
            "a lower order"
        )


def check_extent(extent: float) -> None:
    if extent and not _SMALLEST <= extent <= _LARGEST:
        raise InputError(
            f"the surface has a size of {extent:.3g}; choose units in which it is from "
            f"{_SMALLEST:g} to {_LARGEST:g}"
        )
