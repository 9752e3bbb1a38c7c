"""Register blocking and packed panels, for sums such as a matrix product's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.products import most_iterations
from kernelgen.transforms.device import LONGEST_AXIS
from kernelgen.transforms.passes.tiles.panels import PanelBuilder

if TYPE_CHECKING:
    from kernelgen.transforms.schedule import Schedule


def tile(kernel: lp.LoopKernel, schedule: Schedule) -> lp.LoopKernel:
    """Give each group a tile of the two `Tiled` loops, and each thread a block of that tile.

    for i, j                          for i_group, j_group
        for k                             for k_block
            total += a[i, k] b[k, j]  ->      all threads together:  panel[:, :] = b[block, tile]
        out[i, j] = total                     for k_term, rows, repeats, lanes
                                                  totals[...] += a[i, k] panel[...]
                                          for the i and j that exist:  out[i, j] = totals[...]

    With `prefetch`, the rows get a panel too. With `staged`, threads load the next block into
    registers before they multiply, and fill the panels afterwards. Loads beyond an edge are
    clamped to it.

    `split_iname` with `add_prefetch` tests for the edge around each product of the inner loop,
    which also turns `vec` lanes into scalars. Nor can its panels be filled past the edge, or hold
    the columns in the order that a thread reads them. So this pass writes the loops itself.
    """
    return _Tiling(kernel, schedule).result()


class _Tiling(PanelBuilder):
    def _registers(self, stem: str, *shape: int) -> p.Variable:
        """An array whose last axis holds the lanes."""
        array = self._array(stem, (*shape, self.schedule.lanes))
        self.vectors += [array.name] * (self.schedule.lanes > 1)
        return array

    # The kernel, from the outside in

    def result(self) -> lp.LoopKernel:
        product = self.product
        tiled = product.row.loop, product.column.loop
        is_sized = not any(nest.is_ragged(self.kernel, loop) for loop in tiled)
        groups = self._group_loops() if is_sized else product.outer
        threads = self._thread_loops()
        self._add(product.common)
        if is_sized:
            self._sum_tile()
        else:
            # A length that is read from memory cannot size the grid, so a group walks its tiles.
            with self._loop("row_tile", self._length(tiled[0]), step=self.height) as row:
                # Set inside that loop, since loopy needs its domains in one chain.
                columns = self._index("columns", self._length(tiled[1]))
                with self._loop("column_tile", columns, step=self.width) as column:
                    self.first_row, self.first_column = self.height * row, self.width * column
                    self._sum_tile()
        return self._assembled(groups, threads)

    def _sum_tile(self) -> None:
        left = self._length(self.product.row.loop) - self.first_row - self.own_row
        self.lines_left = self._index("lines_left", nest.least(self.lines, left))
        self._declare_panels()
        whole = most_iterations(self.kernel, self.product.term) <= self.depth
        if whole and self.threads == 1 and not self.direct:
            self._sum_at_once()
        else:
            self._sum_by_blocks()

    def _sum_at_once(self) -> None:
        """One panel holds all terms, so each pass stores its results while the next one sums."""
        rows = self.schedule.rows
        self._declare_totals(rows)
        self._start_block(0)
        self._pack()
        with self._loop("pass", self.lines_left, step=rows) as turn:
            self._multiply_apart(rows * turn, adds=False)
            self._finish(rows * turn, rows)

    def _sum_by_blocks(self) -> None:
        self._declare_totals(self.lines)
        with (
            self._loop("line", self.lines, "unr_hint" if self.direct else None) as line,
            self._loop("entry", self.entries, "unr_hint") as entry,
        ):
            for total in self.totals.values():
                self._assign(total[line, entry], self.real_dtype.type(0))
        terms, depth = self._length(self.product.term), self.depth
        if self.is_staged:
            # One more turn, in which the first block only arrives.
            with self._loop("block", terms + depth, step=depth) as block:
                self._start_block(depth * block - depth)
                with self._packing_after(depth * block):
                    self._add_block()
        else:
            with self._loop("block", terms, step=depth) as block:
                self._start_block(depth * block)
                self._pack()
                self._add_block()
        self._finish(0, self.lines)

    def _add_block(self) -> None:
        if self.direct:
            self._multiply(0, self.totals)
            return
        with self._loop("pass", self.lines_left, step=self.schedule.rows) as turn:
            self._multiply_apart(self.schedule.rows * turn, adds=True)

    def _declare_totals(self, lines: int) -> None:
        self.totals = {
            n: self._array(f"{n}_tile", (lines, self.entries)) for n in self.product.totals
        }

    def _group_loops(self) -> list[str]:
        product, groups, counts = self.product, [], {}
        for operand, span in ((product.column, self.width), (product.row, self.height)):
            groups.append(
                self._new_loop(f"{operand.loop}_group", self._length(operand.loop), None, span)
            )
            counts[groups[-1]] = most_iterations(self.kernel, operand.loop) / span
        counts |= {loop: most_iterations(self.kernel, loop) for loop in product.outer}
        self.first_column = self.width * p.Variable(groups[0])
        self.first_row = self.height * p.Variable(groups[1])

        # Groups that run at the same time should read the same rows, which the cache then holds.
        sources = nest.without_unused(product.common + product.row.instructions, product.row.values)
        shared = not any(insn.dependency_names() & {*product.outer} for insn in sources)
        grid = product.outer + groups if shared else groups + product.outer
        grid.sort(key=lambda loop: -counts[loop] if counts[loop] > LONGEST_AXIS else 0)
        return grid

    def _thread_loops(self) -> list[str]:
        self.thread = 0
        self.own_row = self.own_column = 0
        if self.threads == 1:
            return []
        self.thread = p.Variable(self._new_loop("thread", self.threads, None))
        self.own_row = self.lines * (self.thread // self.schedule.threads)
        self.own_column = self.thread % self.schedule.threads
        return [self.thread.name]

    def _multiply(self, first_line: Expression, sums: Mapping[str, p.Variable]) -> None:
        """Add one block of terms to `sums`."""
        product, schedule = self.product, self.schedule
        columns = {n: self._registers(f"{n}_held", schedule.repeat) for n in product.column.values}
        between = {n: self._registers(n) for n in nest.written(product.products) if n not in sums}
        own_values = self._load_entries(first_line)
        hint = f"unr_hint.{schedule.unroll}" if schedule.unroll > 1 else None
        with self._loop(product.term, self.terms_left, hint) as term:
            with self._vectors("unr") as (repeat, lane):
                slot = self._slot(self.own_column, schedule.lanes * repeat + lane)
                for name, held in columns.items():
                    self._assign(held[repeat, lane], self.panels[name][term, slot])
            with self._loop("line", schedule.rows, "unr_hint") as line:
                row = self.own_row + first_line + line
                if schedule.prefetch:
                    for name in product.row.values:
                        self._assign(p.Variable(name), self.panels[name][term, row])
                else:
                    at = self._clamped(product.row.loop, self.first_row + row)
                    which = self._address(product.term, self.first_term + term)
                    self._add(product.row.instructions, {product.row.loop: at, product.term: which})
                with self._vectors("vec") as (repeat, lane):
                    own = (line, repeat) if self.direct else (line, repeat, lane)
                    self._add(
                        product.products,
                        {name: held[repeat, lane] for name, held in columns.items()}
                        | {name: array[(lane,)] for name, array in between.items()}
                        | {name: array[line, repeat, lane] for name, array in own_values.items()}
                        | {name: array[own] for name, array in sums.items()},
                    )

    def _load_entries(self, first_line: Expression) -> dict[str, p.Variable]:
        """Hold in registers what each entry of a pass has for all terms."""
        product, schedule = self.product, self.schedule
        held = {
            name: self._registers(f"{name}_held", schedule.rows, schedule.repeat)
            for name in product.entry_values
        }
        if not held:
            return held
        with self._loop("line", schedule.rows, "unr_hint") as line, self._vectors("unr") as place:
            column = self._column(schedule.lanes * place[0] + place[1])
            places = {
                product.row.loop: self.first_row + self.own_row + first_line + line,
                product.column.loop: self.first_column + column,
            }
            self._add(product.entry_loads, {k: self._clamped(k, at) for k, at in places.items()})
            for name, array in held.items():
                self._assign(array[(line, *place)], p.Variable(name))
        return held

    def _multiply_apart(self, first_line: Expression, adds: bool) -> None:
        """Sum a block in registers, and add it to the totals in memory, or else copy it there."""
        rows, repeats, lanes = self.schedule.rows, self.schedule.repeat, self.schedule.lanes
        sums = {name: self._registers(f"{name}_partial", rows, repeats) for name in self.totals}
        with self._loop("line", rows, "unr_hint") as line, self._vectors("vec") as (repeat, lane):
            for partial in sums.values():
                self._assign(partial[line, repeat, lane], self.real_dtype.type(0))
        self._multiply(first_line, sums)
        for name, partial in sums.items():
            totals = self.totals[name]
            with self._loop("line", rows, "unr_hint") as line:
                place = first_line + line if adds else line
                if adds:
                    # In registers, since clang 22 would add to memory one lane at a time.
                    earlier = self._registers(f"{name}_earlier", repeats)
                    with self._vectors("unr") as (repeat, lane):
                        self._assign(earlier[repeat, lane], totals[place, lanes * repeat + lane])
                    with self._vectors("vec") as (repeat, lane):
                        part = partial[line, repeat, lane]
                        self._assign(part, earlier[repeat, lane] + part)
                with self._vectors("unr") as (repeat, lane):
                    self._assign(totals[place, lanes * repeat + lane], partial[line, repeat, lane])

    @contextmanager
    def _vectors(self, tag: str) -> Iterator[tuple[Expression, Expression]]:
        with (
            self._loop("repeat", self.schedule.repeat, "unr_hint") as repeat,
            self._loop("lane", self.schedule.lanes, tag) as lane,
        ):
            yield repeat, lane

    def _updates_ahead(self, finish: list[lp.InstructionBase]) -> list[lp.InstructionBase]:
        """Compute what is stored to an array that is also read, and return the stores alone.

        Each load would else wait for the store before it, which might be to the same place.
        """
        stores = [i for i in finish if self.kernel.arg_dict.keys() & {*i.assignee_var_names()}]
        read = {name for insn in finish for name in insn.read_dependency_names()}
        if read.isdisjoint(nest.written(stores)):
            return finish
        results = {self.fresh("result"): store for store in stores}
        tiles = {name: self._array(f"{name}_tile", (self.lines, self.entries)) for name in results}
        row, column = self.product.row.loop, self.product.column.loop
        with (
            self._loop("line", self.lines, "unr_hint") as line,
            self._loop("entry", self.entries, "unr_hint") as entry,
        ):
            places = {
                row: self.first_row + self.own_row + line,
                column: self.first_column + self._column(entry),
            }
            at = {loop: self._clamped(loop, place) for loop, place in places.items()}
            exists = p.LogicalAnd(
                tuple(p.Comparison(place, "<", self._length(k)) for k, place in places.items())
            )
            # Beyond the edge, a load of that array would meet another thread's store.
            others = [
                insn.copy(expression=p.If(exists, insn.expression, self.real_dtype.type(0)))
                if insn.read_dependency_names() & {*nest.written(stores)}
                else insn
                for insn in finish
                if insn not in stores
            ]
            kept = [store.copy(assignee=p.Variable(name)) for name, store in results.items()]
            self._add(
                others + kept,
                at | {name: tile[line, entry] for name, tile in (self.totals | tiles).items()},
            )
        self.totals = tiles
        last = [store.copy(expression=p.Variable(name)) for name, store in results.items()]
        indices = {name for store in last for name in store.read_dependency_names()}
        return nest.without_unused([i for i in finish if i not in stores], indices) + last

    def _finish(self, first_line: Expression, lines: Expression) -> None:
        row, column = self.product.row.loop, self.product.column.loop
        entries, hint, finish = self.entries, "unr_hint", self.product.finish
        if self.direct:
            finish = self._updates_ahead(finish)
        # Totals in memory can take a loop that stops at the edge, which the compiler vectorises.
        exact = not self.direct and self.schedule.threads == 1
        if exact:
            left = self._length(column) - self.first_column
            entries = self._index("entries_left", nest.least(entries, left))
            lines = self._index("lines_here", nest.least(lines, self.lines_left - first_line))
        with (
            self._loop("line", lines, hint if self.direct else None) as line,
            self._loop("entry", entries, None if exact else hint) as entry,
        ):
            at = {
                row: self.first_row + self.own_row + first_line + line,
                column: self.first_column + self._column(entry),
            }
            at = {loop: self._address(loop, index) for loop, index in at.items()}
            self._add(
                finish,
                at | {name: total[line, entry] for name, total in self.totals.items()},
                [p.Comparison(at[loop], "<", self._length(loop)) for loop in at if not exact],
            )
