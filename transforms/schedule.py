"""A schedule is a value, and applying it is a pure function."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import loopy as lp
import pymbolic.primitives as p

from kernelgen.errors import InputError
from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.analysis.programs import check_program
from kernelgen.transforms.device import Device
from kernelgen.transforms.passes.grid import without_global_sync
from kernelgen.transforms.passes.lanes.count_from_zero import count_from_zero
from kernelgen.transforms.passes.lanes.early_exit import exit_early
from kernelgen.transforms.passes.lanes.guard_repeats import guard_repeats
from kernelgen.transforms.passes.lanes.unroll_and_jam import row_invariants, unroll_and_jam
from kernelgen.transforms.passes.lanes.vectorize import vectorize
from kernelgen.transforms.passes.lanes.wide_vectors import use_whole_registers
from kernelgen.transforms.passes.sums.blocked_sum import compensate, split_into_blocks
from kernelgen.transforms.passes.sums.fission import fission_at_call
from kernelgen.transforms.passes.sums.prefetch import prefetch_tiles
from kernelgen.transforms.passes.sums.prefetch_values import needs_values, prefetch_values
from kernelgen.transforms.passes.sums.speculate import speculate, without_shortcuts
from kernelgen.transforms.passes.sums.split_reduction import (
    concatenate,
    may_split,
    split_reduction,
)
from kernelgen.transforms.passes.tiles.tile import tile

_LIMITS = {"threads": 1024, "repeat": 16, "block": 4096, "unroll": 128, "parts": 4096}
_LIMITS |= {"rows": 16, "row_threads": 1024, "passes": 256}
_MERGE_BLOCK = 32
_PURPOSE = "Run the passes for plain kernels. The comments below show what each of them did."
_TILE = (
    "Give each group a tile of the result and each thread a block of that, and copy the factors to "
    "panels. loopy's split_iname and add_prefetch would test for the edge around each product."
)
_IMPORT = "from kernelgen.transforms import Schedule"


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a kernel's loops are laid on a device. Any schedule gives the right result on any.

    Pass one to an operator as `schedule=`, or `apply` it to a loopy program.

    Args:
        lanes: Iterations of the parallel loop in one SIMD vector: 1, 2, 4, 8 or 16.
        threads: Threads in a group, up to 1024.
        repeat: Vectors that each thread carries, so that one load serves several. Up to 16.
        block: Terms of a reduction in one partial sum, which is also one tile. Up to 4096.
        prefetch: Whether a group copies each tile to local memory.
        transposed: Whether a tile has one row for each component, and not one for each term.
        unroll: Terms of a block that the compiler writes out, up to 128.
        parts: Groups that share one reduction, for when the parallel loop cannot fill the
            device. Up to 4096.
        speculate: Whether a block first runs without its handling of rare cases, such as two
            points that coincide, and runs again only if its sum is not finite.
        staged: Whether a speculating block first computes the argument of its first function
            for all of its terms, so that a CPU can overlap them. In a matrix product, whether
            threads load the next block into registers while they multiply the present one.
        divider: Whether a speculating block computes roots and 1 / sqrt with the divider, and not
            from the hardware's estimate.
        rows: Rows of a table or a matrix product that each thread carries, so that they share
            loads. Up to 16.
        row_threads: In a matrix product, threads along the rows. The columns take the lanes,
            threads and repeats, so a group has `threads * row_threads` in all. Up to 1024.
        passes: In a matrix product, sets of rows that a thread takes in turn, so that one copy
            of the columns serves them all. Up to 256.

    Raises:
        InputError: A field has the wrong type, or is out of range.

    >>> from kernelgen.transforms import Schedule
    >>> import loopy as lp
    >>> program = lp.make_kernel("{[i]: 0 <= i < n}", "out[i] = 2*a[i]", lang_version=(2018, 2))
    >>> tuned = Schedule(lanes=8).apply(lp.add_dtypes(program, {"a": "float32"}))
    >>> "float8" in lp.generate_code_v2(tuned).device_code()
    True
    """

    lanes: int = 1
    threads: int = 1
    repeat: int = 1
    block: int = 64
    prefetch: bool = False
    transposed: bool = False
    unroll: int = 1
    parts: int = 1
    speculate: bool = False
    staged: bool = False
    divider: bool = False
    rows: int = 1
    row_threads: int = 1
    passes: int = 1

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value).__name__ != field.type:
                raise InputError(
                    f"a schedule's {field.name} is of type {field.type}, not {value!r}"
                )
            if field.name in _LIMITS and not 1 <= value <= _LIMITS[field.name]:
                raise InputError(
                    f"a schedule's {field.name} is from 1 to {_LIMITS[field.name]}, not {value}"
                )
        if self.lanes not in (1, 2, 4, 8, 16):
            raise InputError(f"a schedule's lanes is 1, 2, 4, 8 or 16, not {self.lanes}")

    def apply(self, program: lp.TranslationUnit) -> lp.TranslationUnit:
        """Return the loopy program, scheduled. Its arguments stay as they are.

        Raises:
            InputError: `program` is not a loopy program with one entry point, a loop marked
                `Parallel` cannot be outermost, or the schedule does not fit: its tile is too
                large, or it has lanes or repeats where an inner loop's length differs among them.
        """
        check_program(program)
        if not program.default_entrypoint.tags_of_type(roles.Plain):
            # That module chooses schedules for the other stages, and so imports this one.
            from kernelgen.transforms.nests.arrange import arrange

            kind = "cpu" if self.lanes > 1 or self.threads * self.row_threads == 1 else "gpu"
            return arrange(program, Device.typical(kind), self).program
        with steps.within(f"{self._brief()}.apply", _PURPOSE, _IMPORT):
            kernel = self._lay_out(program.default_entrypoint.without_tags(roles.Plain()))
        return program.with_kernel(use_whole_registers(without_global_sync(kernel)))

    def _brief(self) -> str:
        changed = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return f"Schedule({', '.join(f'{name}={getattr(self, name)}' for name in changed)})"

    def _lay_out(self, kernel: lp.LoopKernel) -> lp.LoopKernel:
        if nest.loops_with(kernel, roles.Tiled):
            with steps.within("tile", _TILE):
                return tile(kernel, self)
        if self.parts == 1 or not may_split(kernel):
            return self._apply(_in_order(kernel))
        partial, merge, part, scratch = split_reduction(kernel, self.parts, self.block)
        merging = Schedule(
            lanes=self.lanes, threads=self.threads, block=_MERGE_BLOCK, unroll=self.unroll
        )
        return concatenate(self._apply(_in_order(partial), part), merging._apply(merge), scratch)

    def _apply(self, kernel: lp.LoopKernel, part: str | None = None) -> lp.LoopKernel:
        parallel = ([part] if part else []) + nest.loops_with(kernel, roles.Parallel)
        if self.rows > 1 and row_invariants(kernel):
            kernel, parallel = unroll_and_jam(kernel, self.rows)
        for loop in parallel[bool(part) :][-1:]:
            kernel = count_from_zero(kernel, loop)
        hints = dict.fromkeys(nest.loops_with(kernel, roles.Unrolled), "unr_hint")
        for reduction in nest.loops_with(kernel, roles.Reduction)[-1:]:
            kernel = count_from_zero(kernel, reduction)
            by_values = parallel and needs_values(kernel, reduction, parallel[bool(part) :])
            length = nest.bounds(kernel, reduction)[1]
            kernel, blocks, terms = split_into_blocks(kernel, reduction, self.block)
            if self.prefetch and self.threads > 1 and parallel:
                shared = kernel, terms, parallel[-1], self.threads
                if by_values:
                    left = length - self.block * p.Variable(blocks)
                    kernel = prefetch_values(*shared, self.block, left)
                else:
                    kernel = prefetch_tiles(*shared, self.transposed)
            kernel, partials = compensate(kernel, terms)
            if self.speculate:
                kernel = speculate(kernel, terms, partials, self.divider)
            if self.staged and self.speculate:
                kernel = fission_at_call(kernel, terms, self.block)
            if part:
                kernel = steps.split_iname(kernel, blocks, self.parts, inner_iname=part)
            if self.unroll > 1:
                hints[terms] = f"unr_hint.{self.unroll}"
        kernel = exit_early(without_shortcuts(kernel))
        if self.lanes == 1 and self.repeat > 1:
            kernel = guard_repeats(kernel)
        if parallel:
            kernel = vectorize(kernel, parallel, self.threads, self.repeat, self.lanes)
        return steps.tag_inames(kernel, hints)

    def without_lanes(self) -> Schedule:
        """The nearest schedule for a language with no vector arithmetic, as CUDA is."""
        return replace(self, lanes=1, repeat=min(self.lanes * self.repeat, _LIMITS["repeat"]))


def _in_order(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """For a stage in which each thread meets its terms in order, as all but a merging one do."""
    kept = [insn for insn in kernel.instructions if not nest.has_role(insn, roles.Tiebreak)]
    return kernel if len(kept) == len(kernel.instructions) else nest.in_order(kernel, kept)
