"""The formulas of other programs, which are made of powers and of folds along the axes."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernelgen.errors import InputError

#: Each takes the absolute value of one part of z, or negates it.
FOLDS = ("absx", "absy", "negx", "negy")
OPCODES = (*FOLDS, "store", "sqr", "mul")
MAX_POWER = 1024

_LONGEST_TEXT = 1000
_ON_THE_UNIT_CIRCLE = np.exp(1j * np.arange(1, 65))


def formula_text(opcodes: Sequence[str]) -> str:
    """Apply the opcodes to z, and add c. `mul` multiplies by what `store` kept, or by z."""
    factors = stored = Counter({"z": 1})
    for is_fold, run in itertools.groupby(opcodes, FOLDS.__contains__):
        if is_fold:
            factors = Counter({_folded(_product(factors), list(run)): 1})
        else:
            for opcode in run:
                if opcode == "store":
                    stored = factors
                else:
                    factors = factors + (factors if opcode == "sqr" else stored)
        if len(_product(factors)) > _LONGEST_TEXT:
            raise InputError(f"the formula's text would pass {_LONGEST_TEXT} characters")
    return f"{_product(factors)} + c"


def degree_of(opcodes: Sequence[str]) -> int:
    degree = stored = 1
    for opcode in opcodes:
        stored = degree if opcode == "store" else stored
        degree += {"sqr": degree, "mul": stored}.get(opcode, 0)
    return degree


@dataclass(frozen=True)
class FoldedPower:
    """Fold z, raise it to a power, fold again, and add c. The folds are words of `FOLDS`."""

    before: str
    power: int
    after: str = ""

    @staticmethod
    def all_of(power: int) -> Iterator["FoldedPower"]:
        """Those with no fold after the power come first."""
        folds = [" ".join(some) for n in range(5) for some in itertools.combinations(FOLDS, n)]
        return (FoldedPower(before, power, after) for after in folds for before in folds)

    @property
    def opcodes(self) -> list[str]:
        bits = f"{self.power:b}"[1:]
        squarings = "store " * ("1" in bits) + bits.replace("0", "sqr ").replace("1", "sqr mul ")
        return f"{self.before} {squarings} {self.after}".split()

    @property
    def text(self) -> str:
        return formula_text(self.opcodes)

    def at(self, z: np.ndarray) -> np.ndarray:
        """The values for c = 0."""
        return _fold_values(_fold_values(z, self.before) ** self.power, self.after)

    def is_same_map(self, other: "FoldedPower") -> bool:
        """Two spellings may agree: the conjugate can be taken before the power or after it."""
        points = _ON_THE_UNIT_CIRCLE
        return self.power == other.power and np.allclose(self.at(points), other.at(points))


def _fold_values(z: np.ndarray, folds: str) -> np.ndarray:
    parts = {"x": z.real, "y": z.imag}
    for fold in folds.split():
        axis = fold[-1]
        parts[axis] = abs(parts[axis]) if fold.startswith("abs") else -parts[axis]
    return np.asarray(parts["x"] + 1j * parts["y"])


def _folded(text: str, folds: Sequence[str]) -> str:
    parts = {"x": f"re({text})", "y": f"im({text})"}
    absolute, negated = set(), set[str]()
    for fold in folds:
        axis = fold[-1]
        if fold.startswith("abs"):
            absolute.add(axis)
            negated.discard(axis)
        else:
            negated ^= {axis}
    sign = "-" * ("x" in negated)
    if not absolute:
        return sign + (f"conjugate({text})" if len(negated) == 1 else _grouped(text))
    real, imag = (f"Abs({part})" if axis in absolute else part for axis, part in parts.items())
    return f"{sign}{real} {'-' if 'y' in negated else '+'} I*{imag}"


def _product(factors: Counter[str]) -> str:
    if factors.total() == 1:
        return next(iter(factors))
    return "*".join(_grouped(text) + f"**{n}" * (n > 1) for text, n in factors.items())


def _grouped(text: str) -> str:
    return text if text in ("z", "conjugate(z)") else f"({text})"
