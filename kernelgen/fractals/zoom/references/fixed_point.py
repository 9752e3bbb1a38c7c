"""Iterate a formula in high precision, as a Python loop over integers that are scaled by 2^bits.

That is ten times as fast as mpmath's numbers. The integers are GMP's if gmpy2 is installed.
"""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import sympy as sp
from mpmath.libmp import MPZ

from kernelgen.fractals.growth import C, Z
from kernelgen.fractals.zoom.formulas.arithmetic import evaluate
from kernelgen.fractals.zoom.formulas.difference import C_BAR, Z_BAR
from kernelgen.fractals.zoom.wide import NOTHING, WideArray
from kernelgen.symbolic.lowering.value import Value

#: The real and the imaginary part.
Fixed: TypeAlias = tuple[int, int]
#: A name in the loop, maybe with a minus sign, or a small whole number.
Operand: TypeAlias = str | float


def fixed(number: Any, bits: int) -> int:
    """From any number that `Fraction` takes."""
    numerator, denominator = Fraction(number).as_integer_ratio()
    return (MPZ(numerator) << bits) // denominator


def widened(parts: Sequence[int], bits: int) -> WideArray:
    """Of real numbers, each rounded to 62 bits first."""
    lengths = [part.bit_length() for part in parts]
    tops = [
        int(x >> (n - 62) if n > 62 else x << (62 - n)) for x, n in zip(parts, lengths, strict=True)
    ]
    exponents = np.array(lengths) - (bits + 1.0)
    return WideArray(np.array(tops) * 2.0**-61, np.where(lengths, exponents, NOTHING))


class _Recorder:
    """Stands in for a tape, so that `Value` writes its complex arithmetic as lines of Python.

    Every name in them is made here.
    """

    def __init__(self, bits: int) -> None:
        self.bits, self.names, self.constants = bits, dict[str, str](), dict[str, int]()

    def constant(self, integer: int) -> Operand:
        name = f"k{len(self.constants)}"
        self.constants[name] = integer
        return name if integer else 0.0

    def number(self, node: sp.Expr) -> Value:
        if node is sp.I or (node.is_Integer and abs(node) <= 2**10):
            return Value.of(self, complex(node))  # type: ignore[arg-type]
        return self.value((fixed(Fraction(node.p, node.q), self.bits), 0))

    def value(self, number: Fixed) -> Value:
        return Value(self, *map(self.constant, number))  # type: ignore[arg-type]

    def text(self, a: Operand) -> str:
        return a if isinstance(a, str) else str(self.constant(fixed(a, self.bits)) or 0)

    def _define(self, code: str) -> str:
        return self.names.setdefault(code, f"t{len(self.names)}")

    def negate(self, a: Operand) -> Operand:
        return -a if isinstance(a, float) else a[1:] if a[0] == "-" else f"-{a}"

    def add(self, a: Operand, b: Operand) -> Operand:
        if a == 0 or b == 0:
            return b if a == 0 else a
        return self._define(f"{self.text(a)} + {self.text(b)}".replace("+ -", "- "))

    def multiply(self, a: Operand, b: Operand) -> Operand:
        a, b = (b, a) if isinstance(b, float) else (a, b)
        if a in (0, 1, -1):
            return 0.0 if a == 0 else b if a == 1 else self.negate(b)
        if isinstance(a, float):
            return 0.0 if b == 0 else self._define(f"{int(a)} * {self.text(b)}")
        return self._define(f"{a} * {b} >> {self.bits}")

    def select(self, a: Operand, test: str, b: Operand, then: Operand, other: Operand) -> Operand:
        if then == other:
            return then
        first, left, right, last = map(self.text, (then, a, b, other))
        return self._define(f"{first} if {left} {test} {right} else {last}")


def iteration(
    formula: sp.Expr, columns: Sequence[sp.Expr], known: Mapping[sp.Symbol, Fixed], bits: int
) -> Callable[[Fixed, int, int], tuple[list[int], Fixed | None]]:
    """A function (z, count, bound), which follows an orbit for at most `count` points.

    It returns the parts of each point's columns in one list, and the point that comes next. That
    is None if the last one's |Re| + |Im| is above the bound.
    """
    recorder = _Recorder(bits)
    values = {name: recorder.value(number) for name, number in known.items()}
    values[Z] = Value(recorder, "x", "y")  # type: ignore[arg-type]
    values |= {Z_BAR: values[Z].conjugate(), C_BAR: values[C].conjugate()}
    *row, following = (
        ", ".join(map(recorder.text, each.parts(True)))
        for each in evaluate([*columns, formula], values, recorder.number)
    )
    lines = [
        *(f"{name} = {code}" for code, name in recorder.names.items()),
        f"parts += {', '.join(row)}",
        "if abs(x) + abs(y) > bound: return parts, None",
        f"x, y = {following}",
    ]
    source = "\n".join(
        [
            "def follow(z, count, bound):",
            "    parts, (x, y) = [], z",
            "    for _ in range(count):",
            *(f"        {line}" for line in lines),
            "    return parts, (x, y)",
        ]
    )
    namespace: dict[str, Any] = dict(recorder.constants)
    exec(source, namespace)
    return namespace["follow"]


def values_of(
    expressions: Sequence[sp.Expr], known: Mapping[sp.Symbol, Fixed], bits: int
) -> list[Fixed]:
    """Of expressions that do not have z."""
    parts = iteration(Z, expressions, known, bits)((0, 0), 1, 0)[0] if expressions else []
    return list(zip(parts[::2], parts[1::2], strict=True))


def wide_complex(parts: Sequence[int], bits: int) -> WideArray:
    """Of real and imaginary parts in turn."""
    each = widened(parts, bits)
    return (each[::2] + each[1::2].scaled(1j)).normal()
