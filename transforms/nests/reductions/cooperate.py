"""Let a group's threads share the loops inside one iteration of the parallel loops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.transforms import nest, steps
from kernelgen.transforms.analysis.accesses import Statement
from kernelgen.transforms.analysis.liveness import shared_loops
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.loopy_compat import LocalInameTag
from kernelgen.transforms.nests.draft import Draft, assign, entry, only_if
from kernelgen.transforms.nests.reductions.totals import FEW, Total, diverted, totals_of
from kernelgen.transforms.passes.grid import map_to_grid, without_global_sync

WARP = 32
#: Of the 32 kB of local memory that every OpenCL device has. The rest is for partial results.
_LOCAL_BYTES = 24576
#: So many threads each merge some of the others' partial results, and then all merge theirs.
_MERGERS = 16


@dataclass(frozen=True)
class Piece:
    """A nest or a statement within the group's loops."""

    body: list[Statement]
    #: The loops that the threads share, as one. With none, each thread runs all of it.
    loops: tuple[str, ...]
    totals: list[Total]

    @property
    def written(self) -> set[str]:
        return {*nest.written(insn for insn, _ in self.body)}


def _piece(analysis: LoopAnalysis, body: list[Statement], grid: tuple[str, ...]) -> Piece:
    common = [loop for loop in shared_loops(*(s.loops for s in body)) if loop not in grid]
    common.reverse()
    for loop in sorted(common, key=lambda loop: analysis.misses(loop, body)):
        totals = totals_of(analysis, body, grid, analysis.reductions(loop))
        if totals is None or analysis.is_ragged(loop) or not analysis.may_split(loop):
            continue
        # A merge touches all of a total, even in a group that has added nothing to it.
        outputs = [total for total in totals if grid and total.name in analysis.kernel.arg_dict]
        may_meet = any(total.shape or any(map(analysis.inner_bounds, common)) for total in outputs)
        if may_meet or sum(total.size for total in totals) > FEW:
            continue
        loops = [loop]
        # Short loops fill a group only together.
        for other in common if not totals and analysis.is_box(loop) else ():
            is_free = other != loop and analysis.is_box(other) and not analysis.dependences(other)
            if (
                is_free
                and analysis.may_split(other)
                and analysis.length(loop)
                and analysis.length(other)
            ):
                loops.insert(0, other)
        if analysis.count(loops) >= WARP:
            return Piece(body, tuple(loops), totals)
    return Piece(body, (), [])


def _in_local_memory(analysis: LoopAnalysis, pieces: Sequence[Piece]) -> set[str]:
    """The temporaries that the threads fill together."""
    names = set()
    for piece in (piece for piece in pieces if piece.loops):
        private = set.intersection(*({*analysis.private(loop)} for loop in piece.loops))
        names |= piece.written - private - {total.name for total in piece.totals}
    return names & analysis.kernel.temporary_variables.keys()


def pieces_for(analysis: LoopAnalysis, grid: Sequence[str]) -> list[Piece] | None:
    """How the threads would share the kernel, or None if they cannot."""
    if any({*grid} - {*loops} for _, loops in analysis.ordered):
        return None
    pieces = [_piece(analysis, body, tuple(grid)) for body in analysis.nests(grid)]
    local = _in_local_memory(analysis, pieces)
    shared, temporaries = (
        local | analysis.kernel.arg_dict.keys(),
        analysis.kernel.temporary_variables,
    )
    for piece in pieces:
        # One thread runs such a piece, so the others would lack what it sets besides.
        if not piece.loops and piece.written & shared and piece.written - shared:
            return None
        # Each thread would take a temporary in local memory for its own.
        if any(local.intersection(analysis.private(loop)) for loop in piece.loops):
            return None
    fits = sum(temporaries[name].nbytes for name in local) <= _LOCAL_BYTES
    return pieces if fits and any(piece.loops for piece in pieces) else None


@steps.step("Give each group one iteration of these loops, and let its threads share the rest.")
def share_in_groups(
    program: lp.TranslationUnit, grid: Sequence[str], threads: int
) -> lp.TranslationUnit:
    """
    for i                                   for i (g.0), thread (l.0)
        total = 0                               total = 0;  partial = 0
        for j:  total += a[i, j]      ->        for j_turn:  partial += a[i, ... + thread]
        out[i] = total                          total += all threads' partial, through local memory
                                                if thread == 0:  out[i] = total

    loopy's own reduction across threads takes no total that is written by hand.
    """
    analysis, draft = LoopAnalysis(program), Draft(program)
    pieces = pieces_for(analysis, grid)
    assert pieces
    local = _in_local_memory(analysis, pieces)
    for name in local:
        draft.temporaries[name] = draft.temporaries[name].copy(address_space=lp.AddressSpace.LOCAL)
    writer = _Writer(analysis, draft, threads, local | analysis.kernel.arg_dict.keys())
    pieces = [_with_one_loop(analysis, draft, piece) for piece in pieces]
    program = draft.result([s for piece in pieces for s in writer.statements(piece, grid)])
    for loop in (loop for piece in pieces for loop in piece.loops):
        turn, thread = draft.fresh(f"{loop}_turn"), draft.fresh(f"{loop}_thread")
        program = steps.split_iname(
            program, loop, threads, outer_iname=turn, inner_iname=thread, inner_tag="l.0"
        )
    kernel = program.default_entrypoint
    own = [name for name in kernel.inames if kernel.iname_tags_of_type(name, LocalInameTag)]
    program = program.with_kernel(nest.without_priorities(kernel, own))
    has_thread = writer.thread.name in program.default_entrypoint.inames
    kernel = map_to_grid(
        program.default_entrypoint, grid, [writer.thread.name] if has_thread else []
    )
    return program.with_kernel(without_global_sync(kernel))


def _with_one_loop(analysis: LoopAnalysis, draft: Draft, piece: Piece) -> Piece:
    """loopy's `join_inames` goes wrong on a loop that does not start at zero."""
    if len(piece.loops) < 2:
        return piece
    joined = draft.loop("_".join(piece.loops), int(analysis.count(piece.loops)))
    # In variables, since loopy takes minutes to check an index that has quotients in it.
    indices = {
        loop: draft.array(f"{loop}_index", analysis.kernel.index_dtype) for loop in piece.loops
    }
    body = [
        Statement(
            nest.substitution(indices)(insn),
            tuple(dict.fromkeys(joined if n in indices else n for n in loops)),
        )
        for insn, loops in piece.body
    ]
    outside = body[0].loops[: body[0].loops.index(joined) + 1]
    for k, loop in enumerate(piece.loops):
        turns = p.Variable(joined) // int(analysis.count(piece.loops[k + 1 :]))
        value = nest.bounds(analysis.kernel, loop)[0] + turns % analysis.length(loop)
        body.insert(0, assign(indices[loop], value, outside))
    return Piece(body, (joined,), piece.totals)


class _Writer:
    def __init__(
        self, analysis: LoopAnalysis, draft: Draft, threads: int, shared: set[str]
    ) -> None:
        self.analysis, self.draft, self.threads, self.shared = analysis, draft, threads, shared
        self.thread = p.Variable(draft.loop("thread", threads))
        self.is_first = p.Comparison(self.thread, "==", 0)
        self.outputs = analysis.kernel.get_written_variables() & analysis.kernel.arg_dict.keys()
        #: The outputs that have been used, and those that have been written, since a barrier.
        self.used: set[str] = set()
        self.changed: set[str] = set()
        self.buffers: dict[np.dtype, p.Variable] = {}

    def statements(self, piece: Piece, grid: Sequence[str]) -> Iterator[Statement]:
        each = (*grid, self.thread.name)
        used = {name for insn, _ in piece.body for name in insn.dependency_names()} & self.outputs
        # loopy places the barriers for local memory, but takes one for global memory for such.
        if used & self.changed or piece.written & self.used:
            for memory in ("local", "global"):
                yield Statement(
                    lp.BarrierInstruction("new", synchronization_kind="local", mem_kind=memory),
                    each,
                )
            self.used, self.changed = set(), set()
        self.used |= used
        self.changed |= piece.written & self.outputs

        if not piece.loops:
            for insn, loops in piece.body:
                yield self._once(Statement(insn, (*each, *(n for n in loops if n not in grid))))
            return
        partials = {
            t: partial(entry, self.draft.array(f"{t.name}_partial", t.operation.dtype, t.shape))
            for t in piece.totals
        }
        yield from (total.cleared(self.draft, own, each) for total, own in partials.items())
        for statement in piece.body:
            for insn, loops in diverted(self.analysis, self.draft, statement, partials):
                yield Statement(insn, (*grid, *(loop for loop in loops if loop not in grid)))
        for total, own in partials.items():
            inner, index = total.entries(self.draft)
            yield from self._merged(total, own(*index), (*each, *inner), index)

    def _once(self, statement: Statement) -> Statement:
        is_shared = not self.shared.isdisjoint(statement.insn.assignee_var_names())
        return only_if(statement, self.is_first) if is_shared else statement

    def _merged(
        self, total: Total, own: p.Variable, loops: tuple[str, ...], index: list[p.Variable]
    ) -> Iterator[Statement]:
        operation, thread, mergers = total.operation, self.thread, min(_MERGERS, self.threads)
        if operation.dtype not in self.buffers:
            self.buffers[operation.dtype] = self.draft.array(
                "partials", operation.dtype, (self.threads,), lp.AddressSpace.LOCAL
            )
        held = self.buffers[operation.dtype]
        yield assign(held[thread], own, loops)
        if self.threads > mergers:
            some = operation.of(*(held[thread + k] for k in range(0, self.threads, mergers)))
            yield assign(held[thread], some, loops, p.Comparison(thread, "<", mergers))
        yield self._once(
            total.plus(operation.of(*(held[k] for k in range(mergers))), loops, *index)
        )
