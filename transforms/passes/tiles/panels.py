"""The shape of a product's tile, and the copying of its operands into panels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.errors import InputError
from kernelgen.transforms import nest
from kernelgen.transforms.analysis.products import Operand, ProductAnalysis
from kernelgen.transforms.device import WIDEST_READ
from kernelgen.transforms.passes.tiles.nest_builder import NestBuilder

if TYPE_CHECKING:
    from kernelgen.transforms.schedule import Schedule

#: The bytes of all panels together. Every OpenCL device has this much local memory.
PANEL_BYTES = 32768
# The totals lie on a thread's stack.
_MOST_TOTAL_BYTES = 2**18


class PanelBuilder(NestBuilder):
    """A panel holds what one block of terms reads of a tile's rows, or of its columns."""

    #: Where the group's tile starts, and which of its threads this is.
    first_row: Expression
    first_column: Expression
    thread: Expression
    own_column: Expression

    def __init__(self, kernel: lp.LoopKernel, schedule: Schedule) -> None:
        self.schedule, self.product = schedule, ProductAnalysis.of(kernel)
        super().__init__(kernel, self.product.outer)
        self.real_dtype = self.temporaries[self.product.totals[0]].dtype.numpy_dtype

        #: The rows and columns of one thread, and those of a group.
        self.lines = schedule.rows * schedule.passes
        self.entries = schedule.repeat * schedule.lanes
        self.height = self.lines * schedule.row_threads
        self.width = self.entries * schedule.threads
        self.threads = schedule.threads * schedule.row_threads
        #: Whether a thread's totals stay in registers from the first term to the last.
        self.direct = schedule.lanes == 1 and schedule.passes == 1
        self.is_staged = schedule.staged and self.threads > 1
        held = self.lines * self.entries * len(self.product.totals) * self.real_dtype.itemsize
        if self.threads > 1024 or held * self.threads > 8 * _MOST_TOTAL_BYTES:
            raise InputError(f"a group's tile is too large with {schedule}; choose smaller numbers")
        if held > _MOST_TOTAL_BYTES:
            raise InputError(f"a thread's tile is too large with {schedule}; choose fewer passes")

        operands = [(self.product.column, self.width)]
        operands += [(self.product.row, self.height)] * schedule.prefetch
        self.packed = [(operand, length) for operand, length in operands if operand.values]
        each = sum(len(operand.values) * self._padded(n) for operand, n in self.packed) or 1
        self.depth = max(min(schedule.block, PANEL_BYTES // (each * self.real_dtype.itemsize)), 1)

    def _padded(self, length: int) -> int:
        """Shifts each term's line of a panel to other banks of local memory."""
        read = WIDEST_READ // self.real_dtype.itemsize
        return length if self.threads == 1 else (-(-length // read) | 1) * read

    def _address(self, loop: str, value: Expression) -> Expression:
        """An index into the arguments. A CPU would widen a narrow one anew for every load."""
        return self._index(f"{loop}_at", value, np.int64 if self.threads == 1 else np.int32)

    def _length(self, loop: str) -> Expression:
        return nest.bounds(self.kernel, loop)[1]

    def _clamped(self, loop: str, index: Expression) -> Expression:
        return self._address(loop, nest.least(index, self._length(loop) - 1))

    def _column(self, entry: Expression) -> Expression:
        """Where a thread's entry lies in the tile. Threads store neighbouring columns together."""
        if self.schedule.lanes > 1:
            return self.entries * self.own_column + entry
        return self.own_column + self.schedule.threads * entry

    def _slot(self, thread: Expression, entry: Expression) -> Expression:
        """Where a thread's entry lies in the panel. It reads several of its own at once."""
        if self.schedule.lanes > 1 or self.schedule.threads == 1:
            return self.entries * thread + entry
        read = WIDEST_READ // self.real_dtype.itemsize
        if self.entries % read:
            return thread + self.schedule.threads * entry
        return entry // read * (read * self.schedule.threads) + read * thread + entry % read

    def _declare_panels(self) -> None:
        space = lp.AddressSpace.LOCAL if self.threads > 1 else lp.AddressSpace.PRIVATE
        self.panels = {
            name: self._array(
                f"{name}_panel",
                (self.depth, self._padded(length)),
                self.temporaries[name].dtype,
                address_space=space,
                alignment=64,
            )
            for operand, length in self.packed
            for name in operand.values
        }

    def _start_block(self, first_term: Expression) -> None:
        self.first_term, left = first_term, self._length(self.product.term) - first_term
        count = nest.least(self.depth, left)
        if self.is_staged:
            count = p.If(p.Comparison(first_term, "<", 0), 0, count)
        self.terms_left = self._index("terms_left", count)

    def _pack(self) -> None:
        """Copy the present block into the panels."""
        for operand, length in self.packed:
            with self._share(operand, length) as (_, term, line, inside):
                self._load(operand, self.first_term + term, line)
                self._store(operand, term, line, {n: p.Variable(n) for n in operand.values}, inside)

    @contextmanager
    def _packing_after(self, first_term: Expression) -> Iterator[None]:
        """Load a block into registers, and copy it into the panels only after the body."""
        exists = [p.Comparison(first_term, "<", self._length(self.product.term))]
        waiting = {}
        for operand, length in self.packed:
            with self._share(operand, length) as (step, term, line, _):
                self._load(operand, first_term + term, line, exists)
                for name in operand.values:
                    shape, dtype = (self._steps(length),), self.temporaries[name].dtype
                    waiting[name] = self._array(f"{name}_next", shape, dtype)
                    self._assign(waiting[name][(step,)], p.Variable(name), exists)
        yield
        for operand, length in self.packed:
            with self._share(operand, length) as (step, term, line, inside):
                values = {name: waiting[name][(step,)] for name in operand.values}
                self._store(operand, term, line, values, exists + inside)

    def _steps(self, length: int) -> int:
        return -(-self.depth * length // self.threads)

    @contextmanager
    def _share(
        self, operand: Operand, length: int
    ) -> Iterator[tuple[Expression, Expression, Expression, list[Expression]]]:
        """Loop over a thread's places in a panel: their number, term, line and conditions."""
        if self.threads == 1:
            with (
                self._loop("pack_term", self.terms_left) as term,
                self._loop("pack_line", length) as line,
            ):
                yield length * term + line, term, line, []
            return
        # Neighbouring threads read neighbouring addresses.
        count, run = self.depth * length, self.depth if operand.terms_adjoin else length
        steps = self._steps(length)
        with self._loop("pack_step", steps, f"unr_hint.{min(steps, 32)}") as step:
            place = self.thread + self.threads * step
            slow, fast = place // run, place % run
            if self.threads % run == 0:
                slow, fast = self.thread // run + self.threads // run * step, self.thread % run
            inside = [p.Comparison(place, "<", count)] * bool(count % self.threads)
            term, line = (fast, slow) if operand.terms_adjoin else (slow, fast)
            yield step, term, line, inside

    def _load(
        self,
        operand: Operand,
        term: Expression,
        line: Expression,
        conditions: Sequence[Expression] = (),
    ) -> None:
        first = self.first_column if operand is self.product.column else self.first_row
        start = len(self.instructions)
        at = {
            operand.loop: self._clamped(operand.loop, first + line),
            self.product.term: self._clamped(self.product.term, term),
        }
        self._add(operand.instructions, at)
        self.instructions[start:] = [
            insn.copy(predicates=frozenset(conditions)) for insn in self.instructions[start:]
        ]

    def _store(
        self,
        operand: Operand,
        term: Expression,
        line: Expression,
        values: Mapping[str, Expression],
        conditions: Sequence[Expression],
    ) -> None:
        threads = self.schedule.threads
        if operand is self.product.column and self.schedule.lanes == 1 and threads > 1:
            line = self._slot(line % threads, line // threads)
        for name, value in values.items():
            self._assign(self.panels[name][term, line], value, conditions)
