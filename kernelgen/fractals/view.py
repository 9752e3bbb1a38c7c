"""A rectangle of pixels in the complex plane."""

import math
import numbers
from dataclasses import dataclass
from decimal import Context, Decimal, InvalidOperation
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count, as_number
from kernelgen.interop.eager import eager_methods
from kernelgen.interop.pickling import Constructed

MAX_SIDE = 2**24
MAX_DIGITS = 100_000
#: For widths, which need their exponent but few digits.
ROUGH = Context(prec=34)


@eager_methods
@dataclass(frozen=True, init=False, repr=False)
class View(Constructed):
    """Square pixels, sampled at their centres, `width / shape[1]` apart. Row 0 is at the top.

    Args:
        center: A complex number or a pair (re, im). Decimal text keeps all its digits.
        width: The extent along a row, as a number or as text.
        shape: The rows and the columns.
        rotation: The angle in degrees, anticlockwise, from the real axis to the direction of a
            row. The fractal then appears turned clockwise.
        flip: Whether the rows are in reverse order, so that without a rotation the imaginary
            part grows downwards.

    Raises:
        InputError: A number is not finite, the width is not positive, or a side is above 2**24.

    >>> import kernelgen as kg
    >>> kg.View(("-0.75", "0.1"), "1e-40", (1080, 1920))
    View(('-0.75', '0.1'), '1E-40', (1080, 1920))
    """

    center: tuple[Decimal, Decimal]
    width: Decimal
    shape: tuple[int, int]
    rotation: float
    flip: bool

    def __init__(
        self,
        center: Any,
        width: Any,
        shape: tuple[int, int],
        rotation: float = 0,
        flip: bool = False,
    ) -> None:
        if isinstance(center, numbers.Complex):
            center = (center.real, center.imag)
        if not isinstance(center, tuple | list) or len(center) != 2:
            raise InputError(f"center must be a complex number or a pair (re, im), not {center!r}")
        if not isinstance(shape, tuple | list) or len(shape) != 2:
            raise InputError(f"shape must be a pair (rows, columns), not {shape!r}")
        object.__setattr__(self, "center", tuple(as_decimal(part, "center") for part in center))
        object.__setattr__(self, "width", as_decimal(width, "width"))
        object.__setattr__(self, "shape", tuple(as_count(n, "shape", 0, MAX_SIDE) for n in shape))
        if self.width <= 0:
            raise InputError(f"width must be positive, not {width!r}")
        angle = as_number(rotation, "rotation")
        if isinstance(angle, complex) or not math.isfinite(angle):
            raise InputError(f"rotation must be a finite number of degrees, not {rotation!r}")
        if not isinstance(flip, bool | np.bool_):
            raise InputError(f"flip must be True or False, not {flip!r}")
        object.__setattr__(self, "rotation", angle)
        object.__setattr__(self, "flip", bool(flip))

    def zoomed(self, factor: Any) -> "View":
        """Return the view with the same centre and pixels that is `factor` times narrower.

        Args:
            factor: A positive number, or text such as "1e500". Below 1, it zooms out.

        Raises:
            InputError: The factor is not positive, or the new width is out of range.
        """
        number = as_decimal(factor, "factor", highest=MAX_DIGITS)
        if number <= 0:
            raise InputError(f"factor must be positive, not {factor!r}")
        width = ROUGH.divide(self.width, number)
        return View(self.center, width, self.shape, self.rotation, self.flip)

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        turns: dict[str, object] = {"rotation": self.rotation, "flip": self.flip}
        given = {name: value for name, value in turns.items() if value}
        return (tuple(map(str, self.center)), str(self.width), self.shape), given

    @property
    def _exact_spacing(self) -> Decimal:
        return ROUGH.divide(self.width, max(self.shape[1], 1))

    @property
    def _spacing(self) -> float:
        """Zero in a view that is too deep for it."""
        return float(self._exact_spacing)

    @property
    def _turn(self) -> complex:
        """The direction of a row. Quarter turns are exact."""
        quarters, rest = divmod(self.rotation % 360, 90)
        angle = math.radians(rest)
        return (1, 1j, -1, -1j)[int(quarters) % 4] * complex(math.cos(angle), math.sin(angle))


@dataclass(frozen=True)
class Grid:
    """Points as a kernel computes them: `center` at the pixel `middle`, and `spacing` apart.

    The real part of `middle` and `spacing` is along a row, and the imaginary part down a column.
    Each point's offset from the centre is then multiplied by `turn`.
    """

    shape: tuple[int, int]
    center: complex
    middle: complex
    spacing: complex
    turn: complex = 1

    @staticmethod
    def of(view: View) -> "Grid":
        rows, columns = view.shape
        middle = complex((columns - 1) / 2, (rows - 1) / 2)
        spacing = view._spacing * complex(1, -1 if view.flip else 1)
        return Grid(view.shape, complex(*map(float, view.center)), middle, spacing, view._turn)

    def scalars(self) -> dict[str, Any]:
        result: dict[str, Any] = {"first_row": 0, "first_column": 0}
        result["n_rows"], result["n_columns"] = self.shape
        for name in ("center", "middle", "spacing", "turn"):
            value = getattr(self, name)
            result[f"{name}_re"], result[f"{name}_im"] = value.real, value.imag
        return result


def as_decimal(value: Any, name: str, highest: int = 300) -> Decimal:
    """A finite number with all its digits, whose decimal exponent is at most `highest`."""
    if isinstance(value, numbers.Integral):
        value = int(value)
    elif isinstance(value, numbers.Real) and not hasattr(value, "_mpf_"):
        value = float(value)
    text = value if isinstance(value, int | float) else str(value).strip().replace("\u2212", "-")
    if isinstance(text, str) and len(text) > MAX_DIGITS:
        raise InputError(f"{name} has {len(text)} characters, and the limit is {MAX_DIGITS}")
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise InputError(f"{name} must be a real number or decimal text, not {value!r}") from None
    if not number.is_finite() or not -MAX_DIGITS <= number.adjusted() <= highest:
        raise InputError(
            f"{name} must be finite, and from 1e-{MAX_DIGITS} to 1e{highest} in size, "
            f"not {number:.6g}"
        )
    return number
