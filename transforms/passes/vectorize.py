"""Lay a parallel loop on groups, threads and SIMD lanes, at any size.

`split_iname` with a `vec` tag cannot do this: its guard `i < n` reads the lane index, and loopy
then quietly makes the whole loop scalar. So the loop is rounded up to whole groups instead, its
loads are clamped and its stores guarded. Arguments keep their layout.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.errors import InputError
from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.uniformity import varying_temporaries
from kernelgen.transforms.loopy_compat import DependencyMapper, IdentityMapper, LocalInameTag
from kernelgen.transforms.passes.lane_buffers import (
    from_buffer,
    lane_buffer,
    may_have_buffer,
    to_buffer,
)

_SHORT_RUN = 4


def vectorize(
    kernel: lp.LoopKernel,
    parallel: Sequence[str],
    threads: int,
    repeat: int,
    lanes: int,
) -> lp.LoopKernel:
    """Give the innermost parallel loop to threads and lanes, and the others to groups.

    for i                   for i_group (g.0), i_thread (l.0)
        t = x[i]                for i_repeat, i_each:  t[...] = x[min(i, n - 1)]
        s = f(t)      ->        for i_repeat, i_lane (vec):  s[...] = f(t[...])
        out[i] = s              for i_repeat, i_each:  if i < n:  out[i] = s[...]

    What does not depend on i runs once for all of a thread's lanes.
    """
    return _Vectorizer(kernel, parallel, threads, repeat, lanes).result()


def without_global_sync(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Tell loopy that no two threads meet in an output, which the `Parallel` role has promised."""
    outputs = kernel.arg_dict.keys() & kernel.get_written_variables()
    users = {i.id for i in kernel.instructions if not outputs.isdisjoint(i.dependency_names())}
    others = frozenset((user, "global") for user in users)
    return kernel.copy(
        instructions=[
            insn.copy(no_sync_with=others) if insn.id in users else insn
            for insn in kernel.instructions
        ]
    )


def _read_before_written(run: Sequence[lp.InstructionBase]) -> set[str]:
    names: set[str] = set()
    for insn in reversed(run):
        names -= {a.name for a in insn.assignees if isinstance(a, p.Variable)}
        names |= insn.read_dependency_names()
    return names


class _Vectorizer:
    def __init__(
        self,
        kernel: lp.LoopKernel,
        parallel: Sequence[str],
        threads: int,
        repeat: int,
        lanes: int,
    ) -> None:
        self.kernel, self.loop = kernel, parallel[-1]
        self.threads, self.repeat, self.lanes = threads, repeat, lanes
        self.lower, self.upper = nest.bounds(kernel, self.loop)
        self.varying = varying_temporaries(kernel, self.loop)
        if repeat * lanes > 1 and not self.varying.isdisjoint(kernel.all_params()):
            raise InputError("a loop's length differs between lanes: use lanes=1 and repeat=1")

        # OpenCL selects between vectors only if the condition's elements are as wide as theirs.
        self.wide_integers = lanes > 1 and nest.real_bytes(kernel) == 8

        self.arrays = {arg.name for arg in kernel.args if isinstance(arg, lp.ArrayArg)}
        # loopy cannot index with a vector's lane, so an index stays an array of scalars.
        leaves = DependencyMapper(include_subscripts=True, include_calls="descend_args")
        self.indices = {
            name
            for insn in kernel.instructions
            for leaf in leaves((*insn.assignees, getattr(insn, "expression", 0)))
            if isinstance(leaf, p.Subscript)
            for name in self.varying & nest.get_dependencies(leaf.index)
        }

        self.fresh = kernel.get_var_name_generator()
        self.group = self.fresh(f"{self.loop}_group")
        self.domains: list[Any] = []
        # A loop whose length is read from memory cannot size the grid, so a group walks it.
        sized = nest.get_dependencies((self.lower, self.upper)) <= kernel.arg_dict.keys()
        self.is_pointwise = kernel.all_inames() == {
            *parallel,
            *nest.loops_with(kernel, roles.Jammed),
        }
        # So does a lone thread with little to do, which would else spend its time starting groups.
        sized &= not (self.is_pointwise and threads == 1 and len(parallel) > 1)
        self.grid = [self.group] * sized + list(parallel[-2::-1])
        kernel = kernel.copy(loop_priority=nest.with_priorities(kernel, self.loop, (self.group,)))
        for iname in self.grid:
            kernel = kernel.copy(loop_priority=nest.with_priorities(kernel, iname, ()))
        self.priorities = set(kernel.loop_priority)
        self.tags = {iname: f"g.{axis}" for axis, iname in enumerate(self.grid)}
        self.thread = self._new_loop("thread", threads, "l.0")
        self.lane = self._new_loop("lane", lanes, "vec")
        #: By the name of its vector.
        self.buffers: dict[str, Any] = {}

    def _new_loop(self, suffix: str, length: int, tag: str | None) -> str | None:
        if length == 1:
            return None
        name = self.fresh(f"{self.loop}_{suffix}")
        self.domains.append(nest.interval(name, 0, length))
        self.tags.update({name: tag} if tag else {})
        return name

    def _kind(self, insn: lp.InstructionBase) -> str:
        names = insn.dependency_names()
        if nest.has_role(insn, roles.Vote):
            return "vote"
        if self.loop not in names and self.varying.isdisjoint(names):
            return "uniform"
        by_lane = {self.loop, *self.arrays, *self.indices}
        return "each" if self.lane and not names.isdisjoint(by_lane) else "vector"

    def result(self) -> lp.LoopKernel:
        runs = [
            (kind, list(run))
            for (kind, _), run in groupby(
                self.kernel.instructions,
                lambda insn: (self._kind(insn), (insn.within_inames, insn.predicates)),
            )
        ]
        # A value that lives within one run needs no copy for each repeat.
        self.carried = {name for _, run in runs for name in _read_before_written(run)}
        self.repeated = self.varying & self.carried if self.repeat > 1 else set()

        span = self.threads * self.repeat * self.lanes
        end = self.lower + span * p.Variable(self.group) + span
        instructions = []
        for kind, run in runs:
            if kind == "each" and self.is_pointwise:
                # Without clamps and guards, the compiler joins the lanes' loads and stores.
                for comparison, padded in (("<=", False), (">", True)):
                    case = p.Comparison(end, comparison, self.upper)
                    copies = [insn.copy(predicates=insn.predicates | {case}) for insn in run]
                    instructions += self._place(kind, copies, padded)
            else:
                instructions += self._place(kind, run, padded=span > 1)
        groups = nest.interval(self.group, 0, self.upper - self.lower, span)
        kernel = nest.in_order(
            self.kernel,
            instructions,
            domains=[*nest.with_domains(self.kernel, self.loop, [groups]), *self.domains],
            temporary_variables={
                name: self._widened(temporary) if name in self.varying else temporary
                for name, temporary in self.kernel.temporary_variables.items()
            }
            | {buffer.name: buffer for buffer in self.buffers.values()},
            loop_priority=frozenset(self.priorities),
        )
        kernel = nest.tagged(kernel, self.tags)
        for name in sorted(self.varying - self.indices) if self.lane else ():
            axes = len(kernel.temporary_variables[name].shape)
            kernel = lp.tag_array_axes(kernel, name, ["c"] * (axes - 1) + ["vec"])
        return kernel

    def _place(
        self, kind: str, run: list[lp.InstructionBase], padded: bool
    ) -> list[lp.InstructionBase]:
        inames = {self.group if name == self.loop else name for name in run[0].within_inames}
        sequential = inames - {*self.grid}
        inames |= {*self.grid}
        if self.thread and not any(
            self.kernel.iname_tags_of_type(name, LocalInameTag) for name in run[0].within_inames
        ):
            inames.add(self.thread)
        if kind in ("uniform", "vote"):
            run = [self._vote(insn) for insn in run] if kind == "vote" else run
            return [insn.copy(within_inames=frozenset(inames)) for insn in run]

        repeat = self._new_loop("repeat", self.repeat, "unr_hint")
        lane, buffers = (
            self._each(run, bool(sequential), padded) if kind == "each" else (self.lane, {})
        )
        inner = tuple(filter(None, (repeat, lane)))
        self.priorities |= {(name, *inner) for name in sequential if inner}
        self.priorities |= {inner} if len(inner) > 1 else set()

        strides = {
            self.group: self.threads * self.repeat * self.lanes,
            repeat: self.threads * self.lanes,
            self.thread: self.lanes,
            lane: 1,
        }
        index = p.flattened_sum(
            [
                self.lower,
                *(
                    p.flattened_product([stride, p.Variable(name)])
                    for name, stride in strides.items()
                    if name
                ),
            ]
        )
        inside = p.Comparison(index, "<", self.upper)

        placed = []
        for insn in run:
            stores = not self.kernel.arg_dict.keys().isdisjoint(insn.assignee_var_names())
            at = p.If(inside, index, self.upper - 1) if padded and not stores else index
            insn = insn.with_transformed_expressions(_Indexer(self, at, repeat, lane, buffers))
            placed.append(
                insn.copy(
                    within_inames=frozenset(inames | {*inner}),
                    predicates=insn.predicates | ({inside} if padded and stores else set()),
                )
            )

        def copies(make: Any, names: set[str]) -> list[lp.InstructionBase]:
            return [
                make(buffer, name, repeat if name in self.repeated else None).copy(
                    within_inames=frozenset(inames | {*inner} - {lane}),
                    predicates=run[0].predicates,
                )
                for name, buffer in buffers.items()
                if name in names
            ]

        kept = self.carried & {*nest.written(run)}
        return [*copies(to_buffer, _read_before_written(run)), *placed, *copies(from_buffer, kept)]

    def _each(
        self, run: list[lp.InstructionBase], is_looped: bool, padded: bool
    ) -> tuple[str | None, dict[str, Any]]:
        """A loop that takes the lanes one by one, and the buffers of the vectors in it."""
        temporaries = self.kernel.temporary_variables
        names = {name for insn in run for name in insn.dependency_names()}
        vectors = sorted(names & (self.varying - self.indices))
        # Only if they are written out does the compiler join neighbouring loads and stores.
        if not (padded and all(may_have_buffer(temporaries[name]) for name in vectors)):
            return self._new_loop("each", self.lanes, "unr"), {}
        for name in vectors:
            if name not in self.buffers:
                vector = self._widened(temporaries[name])
                self.buffers[name] = lane_buffer(vector, self.fresh(f"{name}_lanes"))
        # Unrolling pays in an inner loop, and costs little for a few instructions.
        unrolls = not self.is_pointwise and (is_looped or len(run) * self.repeat <= _SHORT_RUN)
        # Across a rolled loop in a branch, PoCL 7 gives all threads the last one's private arrays.
        unrolls |= self.threads > 1
        lane = self._new_loop("each", self.lanes, "unr_hint" if unrolls else None)
        return lane, {name: self.buffers[name] for name in vectors}

    def _vote(self, insn: lp.InstructionBase) -> lp.InstructionBase:
        flag = insn.expression.name
        copies = [f"{flag}[{k}]" for k in range(self.repeat)] if flag in self.repeated else [flag]
        outcome, lines = " | ".join(f"({copy} != 0)" for copy in copies), []
        # Folded by halves, because PoCL's `any` is a function call that spills every register.
        for width in (16, 8, 4, 2) if flag in self.varying else ():
            if width <= self.lanes:
                lines.append(
                    f"{'long' if self.wide_integers else 'int'}{width} v{width} = {outcome};"
                )
                outcome = f"v{width}.lo | v{width}.hi"
        return lp.CInstruction(
            (),
            "\n".join([*lines, f"{insn.assignee} = {outcome};"]),
            read_variables=frozenset({flag}),
            assignees=(insn.assignee,),
            id="new",
            predicates=insn.predicates,
        )

    def _widened(self, temporary: Any) -> Any:
        shape = (
            *temporary.shape,
            *[self.repeat] * (temporary.name in self.repeated),
            *[self.lanes] * (self.lanes > 1),
        )
        dtype = (
            np.int64 if self.wide_integers and temporary.dtype.is_integral() else temporary.dtype
        )
        return lp.TemporaryVariable(
            temporary.name, dtype, shape=shape, order="C", address_space=lp.AddressSpace.PRIVATE
        )


class _Indexer(IdentityMapper):
    """Replaces the loop's index, and gives each varying temporary its repeat and lane."""

    def __init__(
        self,
        vectorizer: _Vectorizer,
        index: Any,
        repeat: str | None,
        lane: str | None,
        buffers: dict[str, Any],
    ) -> None:
        super().__init__()
        self.buffers = buffers
        self.vectorizer, self.index, self.repeat, self.lane = vectorizer, index, repeat, lane

    def _indexed(self, variable: p.Variable, indices: tuple[Any, ...]) -> Any:
        if variable.name in self.buffers:
            return p.Variable(self.buffers[variable.name].name)[(p.Variable(self.lane),)]
        if variable.name in self.vectorizer.varying:
            repeat = self.repeat if variable.name in self.vectorizer.repeated else None
            indices += tuple(p.Variable(name) for name in (repeat, self.lane) if name)
        return p.Subscript(variable, indices) if indices else variable

    def map_variable(self, expr: p.Variable) -> Any:
        return self.index if expr.name == self.vectorizer.loop else self._indexed(expr, ())

    def map_if(self, expr: p.If) -> Any:
        branches = (
            np.int64(branch)
            if self.vectorizer.wide_integers and isinstance(branch, int)
            else self.rec(branch)
            for branch in (expr.then, expr.else_)
        )
        return p.If(self.rec(expr.condition), *branches)

    def map_subscript(self, expr: Any) -> Any:
        return self._indexed(expr.aggregate, tuple(map(self.rec, expr.index_tuple)))
