"""A rectangle of pixels in the complex plane."""

import numbers
from dataclasses import dataclass
from decimal import Context, Decimal, InvalidOperation
from typing import Any

from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count
from kernelgen.interop.eager import eager_methods
from kernelgen.interop.pickling import Constructed

MAX_SIDE = 2**24
MAX_DIGITS = 10_000


@eager_methods
@dataclass(frozen=True, init=False, repr=False)
class View(Constructed):
    """Square pixels, sampled at their centres, `width / shape[1]` apart. Row 0 is at the top.

    Args:
        center: A complex number or a pair (re, im). Decimal text keeps all its digits.
        width: The extent along the real axis, as a number or as text.
        shape: The rows and the columns.

    Raises:
        InputError: A number is not finite, the width is not positive, or a side is above 2**24.

    >>> import kernelgen as kg
    >>> kg.View(("-0.75", "0.1"), "1e-40", (1080, 1920))
    View(('-0.75', '0.1'), '1E-40', (1080, 1920))
    """

    center: tuple[Decimal, Decimal]
    width: Decimal
    shape: tuple[int, int]

    def __init__(self, center: Any, width: Any, shape: tuple[int, int]) -> None:
        if isinstance(center, numbers.Complex):
            center = (center.real, center.imag)
        if not isinstance(center, tuple | list) or len(center) != 2:
            raise InputError(f"center must be a complex number or a pair (re, im), not {center!r}")
        if not isinstance(shape, tuple | list) or len(shape) != 2:
            raise InputError(f"shape must be a pair (rows, columns), not {shape!r}")
        object.__setattr__(self, "center", tuple(_as_decimal(part, "center") for part in center))
        object.__setattr__(self, "width", _as_decimal(width, "width"))
        object.__setattr__(self, "shape", tuple(as_count(n, "shape", 0, MAX_SIDE) for n in shape))
        if self.width <= 0:
            raise InputError(f"width must be positive, not {width!r}")

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        return (tuple(map(str, self.center)), str(self.width), self.shape), {}

    @property
    def _spacing(self) -> float:
        return float(Context(prec=34).divide(self.width, max(self.shape[1], 1)))


@dataclass(frozen=True)
class Grid:
    """Points as a kernel computes them: `center` at the pixel `middle`, and `spacing` apart.

    The real part of `middle` and `spacing` is along a row, and the imaginary part down a column.
    """

    shape: tuple[int, int]
    center: complex
    middle: complex
    spacing: complex

    @staticmethod
    def of(view: View) -> "Grid":
        rows, columns = view.shape
        middle = complex((columns - 1) / 2, (rows - 1) / 2)
        spacing = complex(view._spacing, view._spacing)
        return Grid(view.shape, complex(*map(float, view.center)), middle, spacing)

    def scalars(self) -> dict[str, Any]:
        result: dict[str, Any] = {"first_row": 0, "first_column": 0}
        result["n_rows"], result["n_columns"] = self.shape
        for name in ("center", "middle", "spacing"):
            value = getattr(self, name)
            result[f"{name}_re"], result[f"{name}_im"] = value.real, value.imag
        return result


def _as_decimal(value: Any, name: str) -> Decimal:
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
    if not number.is_finite() or not -MAX_DIGITS <= number.adjusted() <= 300:
        raise InputError(f"{name} must be finite and within the range of float64, not {value!r}")
    return number
