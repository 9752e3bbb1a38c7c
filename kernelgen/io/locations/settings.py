"""A file's keys and values, read as numbers or refused with their line."""

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from kernelgen.errors import InputError

MAX_DIGITS = 100_000
#: As in the other programs. A picture can then be drawn with fewer steps than its file asks.
MAX_ITER = 2**63 - 1
MAX_SIDE = 2**24
MAX_KEYS = 2000
#: Turning a view leaves a stretch of rounding errors. This one is 0.02 pixels in 2000.
INVISIBLE_STRETCH = 1e-5

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,15})?", re.ASCII)


@dataclass(frozen=True)
class Settings:
    """Where a method has no default, the key must be there."""

    values: Mapping[str, object]
    #: The line of each key, where the file has lines.
    lines: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.values) > MAX_KEYS:
            raise InputError(f"the file has {len(self.values)} keys, and the limit is {MAX_KEYS}")

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def place(self, key: str) -> str:
        return f"line {self.lines[key]}: " if key in self.lines else ""

    def fault(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.place(key)}{key[:80]} is {shortened(self.values[key])}, {cause}")

    def check_spelling(self, known: Sequence[str]) -> None:
        """Other keys are skipped, but a misspelt one would leave a default in its place."""
        spellings = {key.lower(): key for key in known}
        for key in self.values:
            close = difflib.get_close_matches(key[:80].lower(), spellings, 1, cutoff=0.88)
            if close and key not in known:
                raise self.fault(key, f"but there is no such key; is it {spellings[close[0]]}?")

    def unsupported(self, key: str, feature: str) -> InputError:
        return self.fault(key, f"and kernelgen cannot draw {feature}")

    def text(self, key: str, default: str | None = None) -> str:
        value = self._value(key, default)
        if not isinstance(value, str):
            raise self.fault(key, "but must be text in quotes")
        return value

    def decimal(self, key: str, default: float | None = None) -> Decimal:
        text = str(self._value(key, default)).strip().replace("\u2212", "-")
        if len(text) > MAX_DIGITS:
            raise self.fault(key, f"which has {len(text)} characters; the limit is {MAX_DIGITS}")
        if not _NUMBER.fullmatch(text):
            raise self.fault(key, f"which is not a number{_flaw(text)}")
        number = Decimal(text)
        if abs(number.adjusted()) > MAX_DIGITS:
            raise self.fault(key, f"but must be from 1e-{MAX_DIGITS} to 1e{MAX_DIGITS} in size")
        return number

    def positive(self, key: str, default: float | None = None) -> Decimal:
        number = self.decimal(key, default)
        if number <= 0:
            raise self.fault(key, "but must be positive")
        return number

    def real(self, key: str, default: float | None = None) -> float:
        number = float(self.decimal(key, default))
        if not math.isfinite(number):
            raise self.fault(key, "which is too large")
        return number

    def radius(self, key: str, default: float | None = None) -> float:
        self.positive(key, default)
        return self.real(key, default)

    def shape(
        self, rows: str, columns: str, default: tuple[int | None, int | None] = (None, None)
    ) -> tuple[int, int] | None:
        """None where both keys are missing."""
        if rows not in self and columns not in self:
            return None
        height = self.whole(rows, 1, MAX_SIDE, default[0])
        return height, self.whole(columns, 1, MAX_SIDE, default[1])

    def whole(self, key: str, lowest: int, highest: int, default: int | None = None) -> int:
        number = self.decimal(key, default)
        if not lowest <= number <= highest or number != int(number):
            raise self.fault(key, f"but must be a whole number from {lowest} to {highest}")
        return int(number)

    def flag(self, key: str) -> bool:
        """False where the key is missing."""
        text = str(self._value(key, False)).strip().lower()
        if text not in ("true", "false", "1", "0"):
            raise self.fault(key, "but must be true or false")
        return text in ("true", "1")

    def require(self, key: str, neutral: float, feature: str, slack: float = 0) -> None:
        """Refuse the file if it uses a feature, which is off where the key is `neutral`."""
        if abs(self.real(key, neutral) - neutral) > slack:
            raise self.unsupported(key, feature)

    def _value(self, key: str, default: object) -> object:
        if key not in self.values and default is None:
            raise InputError(f"{key} is missing; the file may be cut short, or not be a location")
        return self.values.get(key, default)


def shortened(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    text = text if len(text) <= 60 else f"{text[:40]}...{text[-17:]}"
    return repr(text) if isinstance(value, str) else text


def _flaw(text: str) -> str:
    """Among thousands of digits, the wrong character is hard to find."""
    start = _NUMBER.match(text)
    place = start.end() if start else 0
    if text[place : place + 1] == ",":
        return "; write a decimal point, and no commas"
    return f": character {place + 1} is {text[place]!r}" if place else ""
