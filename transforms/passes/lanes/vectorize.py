"""Share a parallel loop among groups, threads and SIMD lanes, at any length.

`split_iname` with a `vec` tag is not enough: its guard `i < n` reads the lane index, and loopy
then makes the whole loop scalar. So the last group is padded: its loads are clamped and its stores
guarded. Nor does an `ilp` tag serve for the repeats, since it may copy a whole inner loop for each.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.errors import InputError
from kernelgen.transforms import nest, roles, steps
from kernelgen.transforms.analysis.uniformity import varying_temporaries
from kernelgen.transforms.loopy_compat import IdentityMapper
from kernelgen.transforms.passes.grid import has_threads, map_to_grid, split_into_whole_groups
from kernelgen.transforms.passes.lanes.lane_buffers import (
    lane_buffer,
    may_have_buffer,
    through_buffers,
)
from kernelgen.transforms.passes.lanes.runs import Run, in_versions, runs_of
from kernelgen.transforms.passes.lanes.vector_access import as_one_access, streamed_outputs

_SHORT_RUN = 4


@steps.step(
    "Share the parallel loop out. The last group's loads are clamped and its stores guarded."
)
def vectorize(
    kernel: lp.LoopKernel, parallel: Sequence[str], threads: int, repeat: int, lanes: int
) -> lp.LoopKernel:
    """Give the innermost parallel loop to threads and lanes, and the others to groups.

    for i                   for i_group (g.0), i_thread (l.0)
        t = x[i]                for i_repeat, i_each:  t[...] = x[min(i, n - 1)]
        s = f(t)      ->        for i_repeat, i_lane (vec):  s[...] = f(t[...])
        out[i] = s              for i_repeat, i_each:  if i < n:  out[i] = s[...]

    What does not depend on i runs once for all of a thread's lanes.
    """
    return _Vectorizer(kernel, parallel, threads, repeat, lanes).result()


class _Vectorizer:
    def __init__(
        self, kernel: lp.LoopKernel, parallel: Sequence[str], threads: int, repeat: int, lanes: int
    ) -> None:
        self.kernel, self.loop = kernel, parallel[-1]
        self.threads, self.repeat, self.lanes = threads, repeat, lanes
        self.span = threads * repeat * lanes
        self.lower, self.upper = nest.bounds(kernel, self.loop)
        self.varying = varying_temporaries(kernel, self.loop)
        if repeat * lanes > 1 and not self.varying.isdisjoint(kernel.all_params()):
            raise InputError("a loop's length differs between lanes: use lanes=1 and repeat=1")
        # loopy cannot index with a vector's lane, so an index stays an array of scalars.
        self.vectors = self.varying - _used_as_indices(kernel) if lanes > 1 else set()
        self.is_pointwise = kernel.all_inames() == {
            *parallel,
            *nest.loops_with(kernel, roles.Jammed),
        }
        # OpenCL selects between vectors only if the condition's elements are as wide as theirs.
        self.wide_integers = lanes > 1 and nest.real_bytes(kernel) == 8
        # Several rows at a time would leave too many lines half filled.
        self.streamed = streamed_outputs(kernel) if kernel.all_inames() == {*parallel} else []

        self.fresh = kernel.get_var_name_generator()
        self.group = self.fresh(f"{self.loop}_group") if self.span > 1 else self.loop
        lengths = {"repeat": repeat, "thread": threads, "lane": lanes}
        #: The loops inside a group that have more than one iteration.
        self.inames = {k: self.fresh(f"{self.loop}_{k}") for k, n in lengths.items() if n > 1}
        self.lengths = {iname: lengths[k] for k, iname in self.inames.items()}
        self.in_thread = [iname for k, iname in self.inames.items() if k != "thread"]

        # A loop whose length is read from memory cannot size the grid, so a group walks it.
        is_sized = nest.get_dependencies((self.lower, self.upper)) <= kernel.arg_dict.keys()
        # So does a lone thread with little to do, which would else spend its time starting groups.
        is_sized &= not (self.is_pointwise and threads == 1 and len(parallel) > 1)
        self.grid = [self.group] * is_sized + [*parallel[-2::-1]]

        end = self.lower + self.span * p.Variable(self.group) + self.span
        runs = runs_of(
            kernel, self.loop, self.vectors if lanes > 1 else None, is_padded=self.span > 1
        )
        self.runs = in_versions(kernel, runs, (end, self.upper), repeat, self.is_pointwise)
        # A value that lives within one run needs no copy for each repeat.
        self.carried = self.varying & {name for run in self.runs for name in run.inputs}

    def result(self) -> lp.LoopKernel:
        kernel = self._distribute(self._privatize(self._split()))
        return map_to_grid(kernel, self.grid, [self.inames["thread"]] if self.threads > 1 else [])

    def _split(self) -> lp.LoopKernel:
        """Count the loop from 0, make it safe to run past its end, and split it."""
        index = p.flattened_sum([self.lower, p.Variable(self.loop)])
        inside = p.Comparison(index, "<", self.upper)

        def padded(insn: lp.InstructionBase, run: Run) -> lp.InstructionBase:
            if run.kind == "uniform":
                return self._vote(insn) if nest.has_role(insn, roles.Vote) else insn
            if self.wide_integers:
                insn = insn.with_transformed_expressions(_WideBranches())
            stores = not self.kernel.arg_dict.keys().isdisjoint(insn.assignee_var_names())
            # A vector's load or store sees to the edge itself.
            is_padded = run.is_padded and run.kind != "contiguous"
            at = p.If(inside, index, self.upper - 1) if is_padded and not stores else index
            if self.loop in insn.dependency_names():
                insn = nest.substitution({self.loop: at})(insn)
            guards = {inside} if is_padded and stores else set()
            return insn.copy(predicates=insn.predicates | guards)

        from_zero = nest.interval(self.loop, 0, self.upper - self.lower)
        kernel = nest.in_order(
            self.kernel,
            [padded(insn, run) for run in self.runs for insn in run.instructions],
            domains=nest.with_domains(self.kernel, self.loop, [from_zero]),
        )
        kernel = split_into_whole_groups(kernel, self.loop, self.group, self.lengths)
        kinds = (run.kind for run in self.runs for _ in run.instructions)
        # A prefetch has a loop of its own over the threads.
        instructions = [
            insn.copy(
                within_inames=insn.within_inames.difference(
                    self.lengths if has_threads(kernel, insn) else self.in_thread
                )
            )
            if kind == "uniform"
            else insn
            for insn, kind in zip(kernel.instructions, kinds, strict=True)
        ]
        return nest.without_priorities(kernel.copy(instructions=instructions), self.lengths)

    def _privatize(self, kernel: lp.LoopKernel) -> lp.LoopKernel:
        """Give each varying temporary an entry for each repeat and lane."""
        if self.wide_integers:
            wide = {
                name: temporary.copy(dtype=np.int64)
                for name, temporary in kernel.temporary_variables.items()
                if name in self.varying and temporary.dtype.is_integral()
            }
            kernel = kernel.copy(temporary_variables={**kernel.temporary_variables, **wide})
        if self.repeat > 1:
            kernel = steps.privatize_temporaries_with_inames(
                kernel, self.inames["repeat"], self.carried
            )
        if self.lanes > 1:
            lane = self.inames["lane"]
            kernel = steps.privatize_temporaries_with_inames(
                kernel, lane, self.varying - self.vectors
            )
            kernel = steps.tag_inames(kernel, {lane: "vec"})
            kernel = steps.privatize_temporaries_with_inames(kernel, lane, self.vectors)
        return kernel

    def _distribute(self, kernel: lp.LoopKernel) -> lp.LoopKernel:
        """Give each run its own loops over repeats and lanes, inside all other loops."""
        remaining, instructions = iter(kernel.instructions), []
        # `duplicate_inames` would put all copies of a loop in one domain, which makes isl slow.
        domains, tags = list(kernel.domains), {}
        priorities = set(kernel.loop_priority)
        buffers: dict[str, lp.TemporaryVariable] = {}
        preambles = list(kernel.preambles)
        #: For each guard that differs among the repeats, its loop over them and the loops outside.
        guarded: dict[frozenset[Expression], tuple[str, frozenset[str]]] = {}
        for run in self.runs:
            body = list(islice(remaining, len(run.instructions)))
            if run.kind == "uniform" or not self.in_thread:
                instructions += body
                guarded = {}
                continue
            sequential = body[0].within_inames - {*self.grid, *self.lengths}
            if (guard := run.instructions[0].predicates) in guarded:
                shared, outside = guarded[guard]
                priorities |= {(shared, name) for name in sequential - outside}
                instructions += (_moved(insn, self.inames["repeat"], shared) for insn in body)
                continue
            vectors = sorted(self.vectors & {n for insn in body for n in insn.dependency_names()})
            # Only if they are written out does the compiler join neighbouring loads and stores.
            is_buffered = (run.kind == "scalar" and run.is_padded) and all(
                may_have_buffer(self.kernel.temporary_variables[name]) for name in vectors
            )
            new: dict[str, str] = {}
            if repeat := self.inames.get("repeat"):
                new[repeat] = self.fresh(repeat)
                tags[new[repeat]] = "unr_hint"
            if run.kind == "scalar":
                each = new[self.inames["lane"]] = self.fresh(f"{self.loop}_each")
                if tag := self._lane_tag(run, bool(sequential)) if is_buffered else "unr":
                    tags[each] = tag
            for old, name in new.items():
                domains.append(nest.interval(name, 0, self.lengths[old]))
                body = [_moved(insn, old, name) for insn in body]
            inner = tuple(new.get(name, name) for name in self.in_thread)
            if run.kind == "contiguous":
                *repeats, lane = inner
                inner, left = tuple(repeats), self._left(repeats) if run.is_padded else None
                for insn in body:
                    access, definition = as_one_access(
                        kernel, insn, lane, left, sequential, self.streamed, self.fresh
                    )
                    instructions.append(access)
                    preambles.append(definition)
                priorities |= {(name, *inner) for name in sequential if inner}
                continue
            priorities |= {(name, *inner) for name in sequential} | {inner}
            if self.lanes == 1 and self.varying & nest.get_dependencies(tuple(guard)):
                guarded = {guard: (inner[0], sequential)}
            else:
                guarded = {}
            if is_buffered:
                for name in sorted({*vectors} - {*buffers}):
                    vector = kernel.temporary_variables[name]
                    buffers[name] = lane_buffer(vector, self.fresh(f"{name}_lanes"))
                outputs = self.carried & {*nest.written(body)}
                # A condition that differs among the lanes is tested in the loop over them.
                own_names = {self.loop, *self.varying}
                around = body[0].copy(
                    within_inames=body[0].within_inames - {inner[-1]},
                    predicates=frozenset(
                        each for each in guard if own_names.isdisjoint(nest.get_dependencies(each))
                    ),
                )
                own = {name: buffers[name] for name in vectors}
                body = through_buffers(body, own, run.inputs, outputs, around)
            instructions += body
        temporaries = {**kernel.temporary_variables, **{b.name: b for b in buffers.values()}}
        kernel = nest.in_order(
            kernel,
            instructions,
            domains=domains,
            temporary_variables=temporaries,
            loop_priority=frozenset(priorities),
            preambles=tuple(dict.fromkeys(preambles)),
        )
        return lp.tag_inames(kernel, tags)

    def _left(self, repeats: Sequence[str]) -> Expression:
        """The iterations from a vector's first lane to the loop's end."""
        strides = {self.group: self.span} | dict.fromkeys(repeats, self.threads * self.lanes)
        strides |= {self.inames["thread"]: self.lanes} if self.threads > 1 else {}
        done = (-stride * p.Variable(name) for name, stride in strides.items())
        return p.flattened_sum([self.upper, -self.lower, *done])

    def _lane_tag(self, run: Run, is_looped: bool) -> str | None:
        """The tag of a loop that takes the lanes from their buffers."""
        # Unrolling pays in an inner loop, and costs little for a few instructions.
        is_short = len(run.instructions) * self.repeat <= _SHORT_RUN
        pays = not self.is_pointwise and (is_looped or is_short)
        # Across a rolled loop in a branch, PoCL 7 gives all threads the last one's private arrays.
        return "unr_hint" if pays or self.threads > 1 else None

    def _vote(self, insn: lp.InstructionBase) -> lp.InstructionBase:
        """loopy has no reduction across a vector's lanes, so this is a C instruction."""
        flag = insn.expression.name
        is_repeated = flag in self.carried and self.repeat > 1
        copies = [f"{flag}[{k}]" for k in range(self.repeat)] if is_repeated else [flag]
        outcome, lines = " | ".join(f"({copy} != 0)" for copy in copies), []
        beside = (i for i in self.kernel.instructions if i.within_inames == insn.within_inames)
        number = [i.id for i in beside if nest.has_role(i, roles.Vote)].index(insn.id)
        suffix = f"_{number}" if number else ""
        # Folded by halves, because PoCL's `any` is a function call that spills every register.
        for width in (16, 8, 4, 2) if flag in self.varying else ():
            if width <= self.lanes:
                name = f"any{width}{suffix}"
                lines.append(
                    f"{'long' if self.wide_integers else 'int'}{width} {name} = {outcome};"
                )
                outcome = f"{name}.lo | {name}.hi"
        return lp.CInstruction(
            (),
            "\n".join([*lines, f"{insn.assignee} = {outcome};"]),
            read_variables=frozenset({flag}),
            assignees=(insn.assignee,),
            id="new",
            within_inames=insn.within_inames,
            predicates=insn.predicates,
        )


def _moved(insn: lp.InstructionBase, old: str, new: str) -> lp.InstructionBase:
    """In another loop of the same length."""
    moved = nest.substitution({old: p.Variable(new)})(insn)
    return moved.copy(within_inames=insn.within_inames - {old} | {new})


def _used_as_indices(kernel: lp.LoopKernel) -> set[str]:
    return {
        name
        for insn in kernel.instructions
        for node in nest.nodes_of(*insn.assignees, getattr(insn, "expression", 0))
        if isinstance(node, p.Subscript)
        for name in nest.get_dependencies(node.index)
    }


class _WideBranches(IdentityMapper):
    """Makes the integer constants that a selection chooses between 64 bits wide."""

    def map_if(self, expr: p.If) -> Expression:
        branches = (
            np.int64(branch) if isinstance(branch, int) else self.rec(branch)
            for branch in (expr.then, expr.else_)
        )
        return p.If(self.rec(expr.condition), *branches)
