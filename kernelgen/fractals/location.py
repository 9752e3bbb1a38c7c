"""A place in a fractal, whatever the size of its picture."""

import cmath
import math
import numbers
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp
from constantdict import constantdict

from kernelgen.errors import FormulaError, InputError
from kernelgen.execution.checks import as_count, as_number
from kernelgen.fractals.view import MAX_SIDE, View, as_decimal
from kernelgen.interop.eager import eager_methods
from kernelgen.interop.pickling import Constructed
from kernelgen.io.locations import png
from kernelgen.io.locations.extents import height_of_width, width_of_height
from kernelgen.io.locations.files import read_location, write_location
from kernelgen.io.locations.formulas import MAX_POWER, FoldedPower
from kernelgen.io.locations.record import MANDELBROT, Record
from kernelgen.io.locations.settings import MAX_ITER, shortened
from kernelgen.symbolic.formula import as_condition, as_formula

Number = int | float | complex

_Z, _C = sp.symbols("z c")
_POWERS = range(2, MAX_POWER + 1)
_POLYNOMIAL_NODES = (sp.Atom, sp.Add, sp.Mul, sp.Pow, sp.Abs, sp.re, sp.im, sp.conjugate)
_ONE_IN_EACH_QUADRANT = np.exp([1j, 2j, 4j, 5j])


@eager_methods
@dataclass(frozen=True, init=False, repr=False)
class Location(Constructed):
    """A fractal and a place in it. Each argument is also an attribute.

    Args:
        center: A complex number or a pair (re, im). Decimal text keeps all its digits.
        height: The extent down a column, as a number or as text.
        rotation: In degrees, as in `View`.
        flip: Whether the rows are in reverse order, as in `View`.
        max_iter: The most steps to take.
        formula: One step, as text, for `EscapeTime`.
        start: The first z, as text.
        radius: An orbit that is farther than this from 0 has escaped.
        until: The condition that ends a convergent orbit, as text.
        parameters: A number for each of the formulas' other names.
        shape: The rows and the columns of the picture, where a file gives them.
        endpoints: Whether `height` runs from the centre of the first row to that of the last, as
            in rust-fractal, and not from edge to edge.

    Raises:
        InputError: A number is not finite, or is out of range.
        FormulaError: `formula` or `start` cannot be read.

    >>> import kernelgen as kg
    >>> place = kg.Location(center=("-0.75", "0.1"), height="9e-40", max_iter=5000)
    >>> place.view((1080, 1920))
    View(('-0.75', '0.1'), '1.6E-39', (1080, 1920))
    """

    center: tuple[Decimal, Decimal]
    height: Decimal
    rotation: float
    flip: bool
    max_iter: int
    formula: str
    start: str
    radius: float
    until: str | None
    parameters: Mapping[str, Number]
    shape: tuple[int, int] | None
    endpoints: bool

    def __init__(
        self,
        *,
        center: Any,
        height: Any,
        rotation: float = 0,
        flip: bool = False,
        max_iter: int = 1000,
        formula: str = MANDELBROT,
        start: str = "0",
        radius: float = 2,
        until: str | None = None,
        parameters: Mapping[Any, Any] | None = None,
        shape: tuple[int, int] | None = None,
        endpoints: bool = False,
    ) -> None:
        frame = View(center, 1, (1, 1), rotation, flip)
        if not isinstance(endpoints, bool | np.bool_):
            raise InputError(f"endpoints must be True or False, not {endpoints!r}")
        vars(self).update(
            center=frame.center,
            height=as_decimal(height, "height"),
            rotation=frame.rotation,
            flip=frame.flip,
            max_iter=as_count(max_iter, "max_iter", 0, MAX_ITER),
            formula=_as_text(formula, "formula"),
            start=_as_text(start, "start"),
            radius=as_number(radius, "radius"),
            until=None if until is None else _as_text(until, "until"),
            parameters=_as_parameters({} if parameters is None else parameters),
            shape=None if shape is None else _as_shape(shape),
            endpoints=bool(endpoints),
        )
        if self.height <= 0:
            raise InputError(f"height must be positive, not {height!r}")
        if isinstance(self.radius, complex) or not 0 < self.radius < math.inf:
            raise InputError(f"radius must be a positive, finite number, not {radius!r}")
        as_formula(self.formula)
        as_formula(self.start)
        if self.until is not None:
            as_condition(self.until)

    @classmethod
    def of(cls, view: View, **settings: Any) -> "Location":
        """Return the location whose `view(view.shape)` is this view.

        Args:
            view: It gives the centre, height, rotation, flip and shape.
            **settings: The constructor's other arguments, such as `max_iter` and `formula`.

        Raises:
            InputError: The view has no pixels, or a setting is out of range.

        >>> import kernelgen as kg
        >>> kg.Location.of(kg.View(0, 4, (30, 40)), max_iter=50)
        Location(center=('0', '0'), height='3', max_iter=50, shape=(30, 40))
        """
        if not isinstance(view, View):
            raise InputError(f"view must be a View, not {type(view).__name__}")
        return cls(
            center=view.center,
            height=height_of_width(view.width, _as_shape(view.shape)),
            rotation=view.rotation,
            flip=view.flip,
            shape=view.shape,
            endpoints=False,
            **settings,
        )

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Location":
        """Read a location. Nothing in the file is run as code.

        Args:
            path: A `.kfr` of Kalles Fraktaler, a `.toml` of Fraktaler 3, rust-fractal or
                kernelgen, or a `.png` that `kernelgen fractal` wrote.

        Raises:
            InputError: The file cannot be read, is damaged, or has a formula or a stretch that
                kernelgen cannot draw.
        """
        with _naming(path, "read") as file:
            record = read_location(file)
            values = {name: _read_number(name, text) for name, text in record.parameters.items()}
            arguments: dict[str, Any] = vars(record) | {"parameters": values}
            return cls(**arguments)

    def view(self, shape: tuple[int, int]) -> View:
        """Return the pixels of a picture. A wider one shows more to the left and the right.

        Args:
            shape: The rows and the columns.

        Raises:
            InputError: A side is not from 1 to 2**24, or the width is out of range.
        """
        rows, columns = _as_shape(shape)
        steps = max(rows - self.endpoints, 1)
        width = width_of_height(self.height, (steps, columns))
        return View(self.center, width, (rows, columns), self.rotation, self.flip)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the location. After an error, a file of that name is as it was.

        Args:
            path: A name that ends in `.kg.toml` holds any location. `.kfr` is for Kalles
                Fraktaler, and `.f3.toml` for Fraktaler 3. Any other `.toml` is for rust-fractal
                if `endpoints` is set and that program can draw it, and otherwise for Fraktaler 3.

        Raises:
            InputError: The format cannot express the location, or the file cannot be written.
        """
        with _naming(path, "write") as file:
            recognize = partial(_as_folded_power, self.formula, self.parameters)
            write_location(file, self._record(), recognize)

    def _png_keys(self, shape: tuple[int, int]) -> dict[str, str]:
        """The text from which `from_file` gets back `self.view(shape)` and the fractal."""
        return png.location_keys(self._record(), self.view(shape).width, shape)

    def _record(self) -> Record:
        texts = {name: repr(value) for name, value in self.parameters.items()}
        return replace(Record(**self._fields()), parameters=texts)

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        required = {"center": tuple(map(str, self.center)), "height": str(self.height)}
        defaults = vars(Record(center=self.center, height=self.height))
        values = self._fields() | {"parameters": dict(self.parameters)}
        return (), required | {k: value for k, value in values.items() if value != defaults[k]}


@contextmanager
def _naming(path: str | os.PathLike[str], verb: str) -> Iterator[Path]:
    """Makes each failure an InputError that names the file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name, not {type(path).__name__}")
    try:
        yield Path(path)
    except (InputError, FormulaError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot {verb} {os.fspath(path)}: {cause}") from None


def _as_folded_power(formula: str, parameters: Mapping[str, Number]) -> FoldedPower | None:
    """The formula in other programs' terms. Its values narrow the search, and sympy decides."""
    step = as_formula(formula)
    whole = {sp.Symbol(k): sp.Integer(v.real) for k, v in parameters.items() if v in _POWERS}
    if step.has(sp.oo, -sp.oo) or not all(
        isinstance(node, _POLYNOMIAL_NODES) for node in sp.preorder_traversal(step)
    ):
        return None
    if not all(each.has(_Z) and each.exp.xreplace(whole) in _POWERS for each in step.atoms(sp.Pow)):
        return None
    step = step.xreplace(whole)
    if step.free_symbols != {_Z, _C}:
        return None
    size = abs(step.xreplace({_Z: sp.Float(2), _C: sp.S.Zero}))
    if not 4 <= size <= 2**MAX_POWER:
        return None
    points = _ONE_IN_EACH_QUADRANT
    values = [complex(step.evalf(subs={_Z: z, _C: 0})) for z in points]
    candidates = FoldedPower.all_of(round(float(sp.log(size)) / math.log(2)))
    close = (each for each in candidates if np.allclose(each.at(points), values))
    return next((each for each in close if as_formula(each.text) == step), None)


def _as_text(value: object, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{name} must be a formula as text, not {value!r}")
    return value


def _as_shape(shape: object) -> tuple[int, int]:
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise InputError(f"shape must be a pair (rows, columns), not {shape!r}")
    rows, columns = (as_count(side, "shape", 1, MAX_SIDE) for side in shape)
    return rows, columns


def _as_parameters(parameters: object) -> Mapping[str, Number]:
    if not isinstance(parameters, Mapping):
        raise InputError(f"parameters must be a dict, not {type(parameters).__name__}")
    values: dict[str, Number] = {}
    for key, value in parameters.items():
        name = str(key)
        if not name.isidentifier():
            raise InputError(f"a parameter needs a name such as k, not {shortened(name)}")
        number = as_number(value, name)
        if cmath.isnan(number):
            raise InputError(f"{name} must be a number, not {number}")
        values[name] = int(value) if isinstance(value, numbers.Integral) else number
    return constantdict(values)


def _read_number(name: str, text: str) -> object:
    """Python's own spelling keeps every bit. The command's -p also takes the likes of pi/4."""
    if any(map(str.isdigit, text)) or "inf" in text:
        for kind in (int, float, complex):
            with suppress(ValueError):
                return kind(text)
    value = as_formula(text)
    if not value.is_number:
        raise InputError(f"the parameter {name} is {shortened(text)}, which is not a number")
    return value
