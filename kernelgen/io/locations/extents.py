"""Convert between a view's width, its height and its zoom, so that each comes back unchanged."""

from decimal import Context, Decimal

_DIGITS = 34
#: A height has this many digits more than a width or a zoom, which absorb its rounding.
_GUARD = 6


def height_of_width(width: Decimal, shape: tuple[int, int]) -> Decimal:
    rows, columns = shape
    digits = max(_DIGITS, _length(width)) + _GUARD
    height = _scaled(width, rows, columns, digits)
    if _length(width) <= _DIGITS:
        return height
    # Trailing zeros tell `width_of_height` how many digits the width had.
    return height.quantize(Decimal(f"1e{height.adjusted() + 1 - digits}"), context=Context(digits))


def width_of_height(height: Decimal, shape: tuple[int, int]) -> Decimal:
    rows, columns = shape
    return _scaled(height, columns, rows, max(_DIGITS, _length(height) - _GUARD))


def height_of_zoom(zoom: Decimal) -> Decimal:
    return _quotient(Decimal(4), zoom, _DIGITS + _GUARD)


def zoom_text(height: Decimal) -> str:
    """Always with an exponent, as in 1.5E30, which is how the other programs write it."""
    zoom = _quotient(Decimal(4), height, _DIGITS)
    if height_of_zoom(zoom) != height:
        zoom = _quotient(Decimal(4), height, _DIGITS + 2 * _GUARD)
    return f"{zoom:E}".replace("+", "")


def _length(number: Decimal) -> int:
    return len(number.as_tuple().digits)


def _scaled(number: Decimal, times: int, over: int, digits: int) -> Decimal:
    exact = Context(_length(number) + len(str(times)))
    return _quotient(exact.multiply(number, times), Decimal(over), digits)


def _quotient(numerator: Decimal, denominator: Decimal, digits: int) -> Decimal:
    context = Context(digits)
    return context.normalize(context.divide(numerator, denominator))
