"""Complex numbers with an exponent of their own, in a kernel or in NumPy arrays.

A deep zoom's differences lie far below the range of floats. The exponent is a whole number held as
a float, so that it has the mantissa's lanes.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelgen.symbolic.lowering.tape import Tape
from kernelgen.symbolic.lowering.value import Value

#: The exponent of zero, which any sum then ignores. Several of these add up exactly in float32.
NOTHING = -(2.0**22)


@dataclass(frozen=True)
class Wide(ABC):
    """mantissa * 2^exponent. Sums and products leave the mantissa within a few bits of `normal`."""

    mantissa: Any
    exponent: Any

    @staticmethod
    @abstractmethod
    def _where(a: Any, comparison: str, b: Any, then: Any, otherwise: Any) -> Any: ...

    @staticmethod
    @abstractmethod
    def _two_to(exponent: Any) -> Any: ...

    @abstractmethod
    def _binade(self) -> tuple[Any, Any, Any]:
        """|Re| + |Im| of the mantissa, the n that puts this from 2^n to 2^(n + 1), and 2^-n."""

    def normal(self) -> Self:
        """The same number, with the |Re| + |Im| of its mantissa from 1 to 2, or else zero."""
        size, n, shrink = self._binade()
        exponent = self._where(size, "==", 0, NOTHING, self.exponent + n)
        # What squares itself again and again must come to rest.
        exponent = self._where(exponent, "<", NOTHING, NOTHING, exponent)
        return type(self)(self.mantissa * shrink, exponent)

    def rounded(self, scale: Any = 0) -> Any:
        """This over 2^scale as a float, which may be zero or infinite."""
        return self.mantissa * self._two_to(self.exponent - scale)

    def select(self, comparison: str, zero: int, then: Self, otherwise: Self) -> Self:
        """`then if self <comparison> 0 else otherwise`, for a real `self`."""
        test = self.mantissa.real, comparison, zero
        return type(self)(
            self._where(*test, then.mantissa, otherwise.mantissa),
            self._where(*test, then.exponent, otherwise.exponent),
        )

    @property
    def real(self) -> Self:
        return type(self)(self.mantissa.real, self.exponent)

    @property
    def imag(self) -> Self:
        return type(self)(self.mantissa.imag, self.exponent)

    def conjugate(self) -> Self:
        return type(self)(self.mantissa.conjugate(), self.exponent)

    def __neg__(self) -> Self:
        return type(self)(-self.mantissa, self.exponent)

    def __add__(self, other: Self) -> Self:
        top = self._where(self.exponent, ">", other.exponent, self.exponent, other.exponent)
        return type(self)(self.rounded(top) + other.rounded(top), top)

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def scaled(self, factor: Any) -> Self:
        """Times a float of moderate size."""
        return type(self)(self.mantissa * factor, self.exponent)

    def __pow__(self, n: int) -> Self:
        if n == 1:
            return self
        if n % 2:
            return self ** (n - 1) * self
        half = self ** (n // 2)
        half = half.normal() if n > 4 else half
        return half * half


def _split(number: complex) -> tuple[complex, float]:
    """A number of moderate size keeps the exponent 0, which costs a kernel nothing."""
    exponent = math.frexp(max(abs(number.real), abs(number.imag)))[1] if number else NOTHING
    if not number or abs(exponent) <= 4:
        return number, 0.0 if number else NOTHING
    parts = (math.ldexp(part, -int(exponent)) for part in (number.real, number.imag))
    return complex(*parts), float(exponent)


class WideValue(Wide):
    """Both parts are values on a tape."""

    @staticmethod
    def of(tape: Tape, number: complex) -> WideValue:
        return WideValue(*(Value.of(tape, part) for part in _split(number)))

    @staticmethod
    def of_float(value: Value) -> WideValue:
        return WideValue(value, Value(value.tape, 0.0)).normal()

    @staticmethod
    def _where(a: Value, comparison: str, b: Any, then: Any, otherwise: Any) -> Value:
        return a.select(comparison, b, then, otherwise)

    @staticmethod
    def _two_to(exponent: Value) -> Value | float:
        is_known = isinstance(exponent.re, float) and exponent.re <= 0
        return 2.0**exponent.re if is_known else exponent.call("two_to")

    def _binade(self) -> tuple[Value, Value, Value]:
        size = self.mantissa.map(lambda part: self.mantissa.tape.call("abs", part))
        size, tape = size.real + size.imag, size.tape
        n, shrink = tape.calls("binade", 2, size.re)
        return size, Value(tape, n), Value(tape, shrink)


class WideArray(Wide):
    """Both parts are NumPy arrays of one shape, or numbers."""

    @staticmethod
    def of(number: complex) -> WideArray:
        return WideArray(*map(np.asarray, _split(number)))

    @staticmethod
    def joined(parts: Sequence[WideArray]) -> WideArray:
        return WideArray(
            np.concatenate([part.mantissa for part in parts]),
            np.concatenate([part.exponent for part in parts]),
        )

    @staticmethod
    def _where(a: Any, comparison: str, b: Any, then: Any, otherwise: Any) -> np.ndarray:
        test = {"<": np.less, ">": np.greater, "==": np.equal}[comparison]
        return np.where(test(a, b), then, otherwise)

    @staticmethod
    def _two_to(exponent: np.ndarray) -> np.ndarray:
        # Subnormal results are slow, and of no use.
        return np.exp2(np.maximum(exponent, -1000)) * (exponent > -1000)

    def _binade(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size = abs(self.mantissa.real) + abs(self.mantissa.imag)
        n = np.maximum(np.frexp(size)[1] - 1.0, -1000)
        return size, n, np.exp2(-n)

    def __getitem__(self, index: Any) -> WideArray:
        return WideArray(self.mantissa[index], self.exponent[index])

    def __abs__(self) -> WideArray:
        return WideArray(abs(self.mantissa), self.exponent)

    def filled(self, length: int) -> WideArray:
        """As an array of its own, of this length."""
        return WideArray(
            self.mantissa + np.zeros(length, complex), self.exponent + np.zeros(length)
        )

    def bits(self) -> np.ndarray:
        """log2 of the modulus, and no less than NOTHING."""
        with np.errstate(divide="ignore"):
            return np.maximum(np.log2(abs(self.mantissa)) + self.exponent, NOTHING)
