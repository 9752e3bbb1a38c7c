"""The loops of a contraction, in the plain kernels of all dense operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from operator import ge

import pymbolic.primitives as p
from pytools.tag import Tag

from kernelgen.ir.spec import key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles
from kernelgen.transforms.device import LONGEST_AXIS

#: The value of each index, by its letter.
Indices = Mapping[str, Expression]

# Below this many entries of a matrix, a tile is mostly padding.
_SMALLEST_TILE = 36
# With more terms than this for each entry, and few entries, it is the sum that must be shared.
_LONG_SUM = 4096
# A CPU takes this many terms at once, which saves it from keeping totals.
_ONE_PANEL = 256
# From this many matrices on, or this many rows and columns, there are tiles enough to fill a GPU.
_LONG_LOOPS = 512, 2048, 2048


def _size_class(length: int) -> int:
    if length <= 64:
        return max(-(-length // 4) * 4, 4)
    return next((bound for bound in (LONGEST_AXIS, 2**20) if length <= bound), 2**31)


@dataclass(frozen=True)
class Loops:
    """Indices are letters. One loop runs over all `outer` ones, and one over all `summed` ones."""

    outer: str
    #: The row and the column that get loops of their own, or nothing.
    tiled: str
    summed: str
    #: A bound on the length of each loop of a tiled kernel, from the outside in.
    bounds: tuple[int, ...] = ()
    #: Whether each parallel one is long. That changes only the default schedule, so no tuning key.
    are_long: tuple[bool, ...] = ()

    def tuning_key(self) -> str:
        return key_of("Loops", self.outer, self.tiled, self.summed, self.bounds)

    @staticmethod
    def choose(operands: Sequence[str], output: str, lengths: Mapping[str, int]) -> Loops:
        """Tile where a row's operands are not a column's, so that each load can serve many."""
        summed = "".join(dict.fromkeys(k for each in operands for k in each if k not in output))
        flat = Loops(output, "", summed)
        column, used = output[-1:], "".join(operands)
        beside = "".join(each for each in operands if column in each)
        rows = [k for k in output if k in used and k not in beside]
        if not (beside and rows and summed):
            return flat
        row = max(reversed(rows), key=lengths.__getitem__)
        height, width = lengths[row], lengths[column]
        terms = math.prod(lengths[k] for k in summed)
        if height * width < _SMALLEST_TILE or terms > max(_LONG_SUM, height * width):
            return flat
        outer = output.replace(row, "").replace(column, "")
        count = math.prod(lengths[k] for k in outer)
        depth = _ONE_PANEL if 64 < terms <= _ONE_PANEL else _size_class(terms)
        bounds = map(_size_class, (max(count, 65), height, width))
        are_long = tuple(map(ge, (count, height, width), _LONG_LOOPS))
        return Loops(outer, row + column, summed, (*bounds, depth), are_long)

    def scalars(self, lengths: Mapping[str, int]) -> dict[str, int]:
        """The sizes that `write` declares."""
        return {
            **{f"n_{k}": lengths[k] for k in self.outer + self.tiled + self.summed},
            "n_entries": math.prod(lengths[k] for k in self.outer),
            "n_terms": math.prod(lengths[k] for k in self.summed),
        }

    def meanings(self) -> dict[str, str]:
        both = {"n_entries": self.outer, "n_terms": self.summed}
        return {
            name: " * ".join(f"n_{k}" for k in letters) or "1" for name, letters in both.items()
        }

    def declare(self, writer: KernelWriter) -> dict[str, Expression]:
        """Declare the sizes. Returns the length of each index, and of "entries" and "terms"."""
        lengths = {k: writer.size(f"n_{k}") for k in self.outer + self.tiled + self.summed}
        for name, letters in (("entries", self.outer), ("terms", self.summed)):
            lengths[name] = lengths[letters] if len(letters) == 1 else writer.size(f"n_{name}")
        return lengths

    def count(self, letter: str) -> str:
        """The size that ends the loop over an index of the output."""
        return "n_entries" if letter in self.outer and len(self.outer) > 1 else f"n_{letter}"

    def write(
        self,
        writer: KernelWriter,
        lengths: Mapping[str, Expression],
        term: Callable[[Indices], Value],
        finish: Callable[[Indices, Value], None],
        is_complex: bool,
    ) -> None:
        """Write `finish(indices, sum of term(indices))` for each entry of the output."""
        hints: list[list[Tag]] = [[roles.AtMost(bound)] for bound in self.bounds] or [[]]
        for hint, is_long in zip(hints, self.are_long, strict=False):
            hint += [roles.Long()] * is_long
        tiled = roles.Parallel(), roles.Tiled()
        with ExitStack() as loops:
            entry = loops.enter_context(
                writer.loop("entry", lengths["entries"], roles.Parallel(), *hints[0])
            )
            at = unravel(writer, entry, self.outer, lengths)
            for letter, name, hint in zip(self.tiled, ("row", "column"), hints[1:], strict=False):
                at[letter] = loops.enter_context(writer.loop(name, lengths[letter], *tiled, *hint))
            if not self.summed:
                finish(at, term(at))
                return
            totals = [writer.variable("total", 0.0) for _ in range(1 + is_complex)]
            with writer.loop("term", lengths["terms"], roles.Reduction(), *hints[-1]) as index:
                value = term(at | unravel(writer, index, self.summed, lengths))
                for total, part in zip(totals, value.parts(is_complex), strict=True):
                    writer.assign(total, total + part, roles.Sum())
            finish(at, Value(writer, *map(writer.read, totals)))


def unravel(
    writer: KernelWriter, index: Expression, letters: str, lengths: Mapping[str, Expression]
) -> dict[str, Expression]:
    """The indices that a flat one stands for, in C order."""
    at = {}
    for letter in letters[:0:-1]:
        rest = writer.load("rest", p.FloorDiv(index, lengths[letter]), INDEX)
        at[letter] = writer.load(f"at_{letter}", index - rest * lengths[letter], INDEX)
        index = rest
    return at | dict.fromkeys(letters[:1], index)
