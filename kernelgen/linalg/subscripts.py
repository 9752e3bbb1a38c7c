"""Read einsum notation, and reduce a call's axes to the fewest indices that describe it."""

from __future__ import annotations

import math
import re
import string
from dataclasses import dataclass, replace
from functools import lru_cache

from kernelgen.errors import FormulaError, InputError

Shape = tuple[int, ...]

MOST_OPERANDS = 16
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


@dataclass(frozen=True)
class Subscripts:
    """As the user wrote them, with "." for an ellipsis."""

    operands: tuple[str, ...]
    output: str

    @staticmethod
    def parse(text: object) -> Subscripts:
        if not isinstance(text, str):
            raise FormulaError(f"subscripts are text such as 'ij,ej->ei', not {text!r}")
        left, arrow, right = "".join(text.split()).partition("->")
        terms = [*left.split(","), right]
        for term in terms:
            if not _TERM.fullmatch(term):
                raise FormulaError(
                    f"cannot read {term!r} in {text!r}; an operand's subscripts are letters, "
                    "with at most one '...'"
                )
        *operands, output = (term.replace("...", ".") for term in terms)
        if len(operands) > MOST_OPERANDS:
            raise FormulaError(f"there are {len(operands)} operands; the limit is {MOST_OPERANDS}")
        used = "".join(operands)
        if not arrow:
            output = "".join(sorted(k for k in set(used) if k == "." or used.count(k) == 1))
        for letter in output.replace(".", ""):
            if letter not in used or output.count(letter) > 1:
                raise FormulaError(
                    f"the output index {letter} in {text!r} must appear once there, "
                    "and in some operand"
                )
        return Subscripts(tuple(operands), output)


@dataclass(frozen=True, eq=False)
class Layout:
    """One call's indices. They are renamed, and those that always go together are one."""

    operands: tuple[str, ...]
    output: str
    lengths: dict[str, int]
    shape: Shape
    #: The operands to cut along with the output's first axis, or None if it cannot be cut.
    cut: tuple[int, ...] | None

    def without_last(self) -> Layout:
        """The same output, with one operand fewer."""
        cut = self.cut and tuple(n for n in self.cut if n < len(self.operands) - 1)
        return replace(self, operands=self.operands[:-1], cut=cut)


@lru_cache(maxsize=256)
def lay_out(subscripts: Subscripts, shapes: tuple[Shape, ...], names: tuple[str, ...]) -> Layout:
    axes = [_axes(*each) for each in zip(subscripts.operands, shapes, names, strict=True)]
    known = _lengths(axes, shapes, names)
    dots = sorted((k for k in known if k.startswith(".")), key=len, reverse=True)
    if dots and "." not in subscripts.output:
        raise InputError("the operands have axes under '...', so the output needs a '...' too")
    output = [k for letter in subscripts.output for k in (dots if letter == "." else [letter])]
    shape = tuple(known[k] for k in output)

    # An axis of length one is broadcast, or else has no effect on any address.
    kept = [
        [k for k, n in zip(each, lengths, strict=True) if n != 1]
        for each, lengths in zip(axes, shapes, strict=True)
    ]
    cut = None
    if output and shape[0] > 1:
        users = [n for n, each in enumerate(kept) if output[0] in each]
        if all(axes[n][0] == output[0] and output[0] not in axes[n][1:] for n in users):
            cut = tuple(users)
    arrays, lengths = _merged([[k for k in output if known[k] != 1], *kept], known)
    letters = dict(zip(lengths, string.ascii_letters, strict=False))
    if len(letters) < len(lengths):
        raise InputError(f"there are {len(lengths)} indices, and the limit is {len(letters)}")
    result, *operands = ("".join(letters[k] for k in each) for each in arrays)
    return Layout(tuple(operands), result, {letters[k]: n for k, n in lengths.items()}, shape, cut)


def _axes(term: str, shape: Shape, name: str) -> list[str]:
    """A name for each axis. Those under an ellipsis are dots, counted from the last."""
    spare = len(shape) - len(term.replace(".", ""))
    if spare < 0 or (spare and "." not in term):
        raise InputError(
            f"{name} has shape {shape}, and its subscripts {term.replace('.', '...')!r} "
            f"need {'at least ' * ('.' in term)}{len(shape) - spare} axes"
        )
    dots = ["." * n for n in range(spare, 0, -1)]
    return [k for letter in term for k in (dots if letter == "." else [letter])]


def _lengths(
    axes: list[list[str]], shapes: tuple[Shape, ...], names: tuple[str, ...]
) -> dict[str, int]:
    known: dict[str, int] = {}
    origin = {}
    for each, shape, name in zip(axes, shapes, names, strict=True):
        for k, n in zip(each, shape, strict=True):
            if n != shape[each.index(k)]:
                raise InputError(f"{name} has shape {shape}, but its axes {k} must be equally long")
            if known.get(k, 1) == 1:
                known[k], origin[k] = n, f"{name} of shape {shape}"
            elif n not in (1, known[k]):
                index = "an axis under '...'" if "." in k else f"the index {k}"
                raise InputError(
                    f"{index} has length {known[k]} in {origin[k]}, "
                    f"and {n} in {name} of shape {shape}"
                )
    return known


def _merged(
    arrays: list[list[str]], known: dict[str, int]
) -> tuple[list[list[str]], dict[str, int]]:
    def neighbours(index: str, step: int) -> set[str | None]:
        padded = [[None, *each, None] for each in arrays]
        return {each[n + step] for each in padded for n, k in enumerate(each) if k == index}

    runs: dict[str, list[str]] = {}
    head: dict[str, str] = {}
    for index in dict.fromkeys(k for each in arrays for k in each):
        before, *others = neighbours(index, -1)
        joins = before is not None and not others and neighbours(before, 1) == {index}
        head[index] = head[str(before)] if joins else index
        runs.setdefault(head[index], []).append(index)
    return (
        [[k for k in each if k in runs] for each in arrays],
        {k: math.prod(known[index] for index in run) for k, run in runs.items()},
    )
