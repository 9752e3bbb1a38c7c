"""Give each load and each call an instruction of its own, outside the loops that it ignores.

loopy's `vec` turns an assignment that mixes them with arithmetic into scalars.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression
from pytools.tag import Tag

from kernelgen.transforms import nest, roles
from kernelgen.transforms.analysis.accesses import Statement, name_of
from kernelgen.transforms.analysis.accumulations import accumulation, dtype_of
from kernelgen.transforms.analysis.liveness import shared_loops
from kernelgen.transforms.analysis.regions import Regions
from kernelgen.transforms.canonical.arithmetic import Arithmetic, extreme
from kernelgen.transforms.canonical.unroll import require
from kernelgen.transforms.loopy_compat import IdentityMapper
from kernelgen.transforms.nests.draft import Draft


def _carried(statements: Sequence[Statement]) -> set[str]:
    """The variables whose value may come out of a loop, or from an earlier iteration."""
    carried = set()
    for position, (insn, loops) in enumerate(statements):
        # Where its condition fails, an assignment passes the old value on.
        read = insn.read_dependency_names() | {*insn.assignee_var_names()[: bool(insn.predicates)]}
        for name in read:
            writers = [
                (k, ns) for k, (i, ns) in enumerate(statements) if name in i.assignee_var_names()
            ]
            earlier = [ns for k, ns in writers if k < position]
            depth = (
                len(earlier[-1]) if earlier else len(shared_loops(*(ns for _, ns in statements)))
            )
            comes_out = bool(earlier) and earlier[-1] != loops[:depth]
            comes_round = any(
                len(shared_loops(ns, loops)) > depth for k, ns in writers if k >= position
            )
            if comes_out or comes_round:
                carried.add(name)
    return carried


class Flattener(Arithmetic):
    """Runs the statements on symbols. Equal values get one variable, and unused ones none."""

    def __init__(
        self, draft: Draft, statements: Sequence[Statement], depth: int, real_dtype: np.dtype
    ) -> None:
        """The statements have no private array, and lie in `depth` parallel loops."""
        self.draft, self.statements, self.depth = draft, statements, depth
        self.program = draft.program.with_kernel(
            draft.kernel.copy(temporary_variables=dict(draft.temporaries))
        )
        super().__init__(self.program.callables_table, real_dtype)
        self.regions = Regions(draft.kernel, statements)
        self.carried = _carried(statements) & draft.temporaries.keys()
        self.changing = self.carried | draft.kernel.get_written_variables() & {
            *draft.kernel.arg_dict
        }
        #: What each of the other temporaries stands for.
        self.values: dict[str, Expression] = {}
        #: What the integers among them stand for in an index, where the strides should show.
        self.indices: dict[str, Expression] = {}
        self.loops: tuple[str, ...] = ()
        #: For each loop that is open, its statements so far and the variables that they define.
        self.bodies: list[list[Statement]] = []
        self.known: list[dict[Expression, p.Variable]] = []

    def result(self) -> list[Statement]:
        return self._body(self.statements, self.statements[0].loops[: self.depth])

    def _body(self, statements: Sequence[Statement], loops: tuple[str, ...]) -> list[Statement]:
        self.bodies.append([])
        self.known.append({})
        for inner, run in groupby(statements, lambda statement: statement.loops[: len(loops) + 1]):
            if inner != loops:
                nested = self._body(list(run), inner)
                self.bodies[-1] += nested
                continue
            for insn, self.loops in run:
                require(isinstance(insn, lp.Assignment) and not insn.atomicity)
                require(isinstance(insn.assignee, p.Variable | p.Subscript))
                is_store = name_of(insn.assignee) in self.draft.kernel.arg_dict
                (self._store if is_store else self._set)(insn)
        self.known.pop()
        return self.bodies.pop()

    def _emit(
        self, place: Expression, value: Expression, *tags: Tag, level: int | None = None
    ) -> None:
        level = len(self.bodies) - 1 if level is None else level
        insn = nest.assignment(place, value, (), *tags)
        if isinstance(value, p.Call) and roles.ByLane() not in tags:
            insn = lp.CallInstruction((place,), value, id="new")
        self.bodies[level].append(Statement(insn, self.loops[: self.depth + level]))

    # Statements

    def _store(self, insn: lp.InstructionBase) -> None:
        is_real = self.dtype(insn.assignee) == self.real_dtype
        require(isinstance(insn.assignee, p.Subscript))
        if is_real and (not insn.predicates or self.is_safe(insn.expression)):
            self._emit(self._written_out(insn.assignee), self.atom(insn.expression))
        else:
            self._emit(*map(self._written_out, (insn.assignee, insn.expression)), roles.ByLane())
        store, conditions = (
            self.bodies[-1].pop(),
            frozenset(map(self._written_out, insn.predicates)),
        )
        self.bodies[-1].append(store._replace(insn=store.insn.copy(predicates=conditions)))

    def _set(self, insn: lp.InstructionBase) -> None:
        variable, value, dtype = insn.assignee, insn.expression, self.dtype(insn.assignee)
        found = accumulation(self.program, insn) if variable.name in self.carried else None
        if found and found[0].name != "product":
            require(dtype == self.real_dtype)
            self._accumulate(variable, found[0].name, _selected(insn, found[1], found[0].neutral))
            return
        if insn.predicates:
            is_set = variable.name in self.carried or variable.name in self.values
            value = _selected(insn, value, variable if is_set else 0)
        if variable.name in self.carried:
            require(dtype == self.real_dtype)
            value = self.real(value)
            self._emit(variable, value)
        elif dtype == self.real_dtype:
            self.values[variable.name] = self.atom(value, variable.name)
        elif p.is_constant(value):
            self.values[variable.name] = dtype.type(value)
        elif dtype.kind == "b":
            # A flag is worked out where it is used.
            self.values[variable.name] = self._written_out(value)
            require(self.dtype(value) == dtype and self._is_stable(self.values[variable.name]))
        else:
            require(dtype.name in ("int32", "int64"))
            index = self._written_out(value, is_index=True)
            held = self._named(self._written_out(value), variable.name, dtype, roles.ByLane())
            # Only an index may have it written out. Among floats, loopy would compute it as one.
            is_exact = self.dtype(value) == dtype and self._is_stable(index)
            self.values[variable.name] = held
            self.indices |= {held.name: index} if is_exact else {}

    def _is_stable(self, expr: Expression) -> bool:
        return self.changing.isdisjoint(nest.get_dependencies(expr))

    def _accumulate(self, total: p.Variable, operation: str, term: Expression) -> None:
        if operation == "sum":
            self._emit(total, p.Sum((total, self.real(term))), roles.Sum())
            return
        held = self.draft.array(f"{total.name}_term", self.real_dtype)
        self._emit(held, self.real(term))
        fold = roles.Fold(((total.name, held.name),))
        self._emit(total, extreme(operation == "minimum", held, total), fold)

    # What `Arithmetic` asks for

    def dtype(self, expr: Expression) -> np.dtype:
        return dtype_of(self.program, expr, self.draft.temporaries)

    def value_of(self, variable: p.Variable) -> Expression:
        is_users = variable.name in self.program.default_entrypoint.temporary_variables
        require(not is_users or variable.name in self.carried or variable.name in self.values)
        return self.values.get(variable.name, variable)

    def _written_out(self, expr: Expression, is_index: bool = False) -> Expression:
        names = nest.get_dependencies(expr) & self.draft.temporaries.keys()
        expr = nest.substituted(expr, {name: self.value_of(p.Variable(name)) for name in names})
        return nest.substituted(expr, self.indices) if is_index else _Indices(self.indices)(expr)

    def is_safe(self, expr: Expression) -> bool:
        return self._is_safe_in(self._written_out(expr), self.loops)

    def _is_safe_in(self, expr: Expression, loops: tuple[str, ...]) -> bool:
        return all(
            self.regions.is_in_bounds(node, loops)
            if isinstance(node, p.Subscript)
            else not isinstance(node, p.FloorDiv | p.Remainder) or p.is_constant(node.denominator)
            for node in nest.nodes_of(expr)
        )

    def by_lane(self, expr: Expression, dtype: np.dtype) -> Expression:
        expr = self._written_out(expr)
        if p.is_constant(expr):
            return dtype.type(expr)
        is_load = isinstance(expr, p.Subscript)
        return self._named(
            expr,
            f"{name_of(expr)}_value" if is_load else "t",
            dtype,
            *[roles.ByLane()] * (not is_load),
        )

    def named(self, expr: Expression, stem: str = "t") -> Expression:
        is_atom = p.is_constant(expr) or isinstance(expr, p.Variable)
        if is_atom and self._is_stable(expr):
            return expr
        return self._named(expr, stem, self.real_dtype)

    def _named(self, expr: Expression, stem: str, dtype: np.dtype, *tags: Tag) -> p.Variable:
        names, key = nest.get_dependencies(expr), (expr, dtype)
        is_stable = self.changing.isdisjoint(names)
        for known in self.known if is_stable else ():
            if key in known:
                return known[key]
        level = len(self.bodies) - 1
        while is_stable and level and self._may_leave(expr, names, level):
            level -= 1
        variable = self.draft.array(stem, dtype)
        self._emit(variable, expr, *tags, level=level)
        self.known[level][key if is_stable else variable] = variable
        return variable

    def _may_leave(self, expr: Expression, names: set[str], level: int) -> bool:
        """The loop may be empty, so what leaves it must be safe without it."""
        outside = self.loops[: self.depth + level - 1]
        inside = {self.loops[len(outside)], *map(str, self.known[level].values())}
        return inside.isdisjoint(names) and self._is_safe_in(expr, outside)


class _Indices(IdentityMapper):
    """Replaces variables in indices alone."""

    def __init__(self, replacements: Mapping[str, Expression]) -> None:
        super().__init__()
        self.replacements = replacements

    def map_subscript(self, expr: p.Subscript) -> Expression:
        return p.Subscript(expr.aggregate, nest.substituted(expr.index, self.replacements))


def _selected(insn: lp.InstructionBase, value: Expression, otherwise: Expression) -> Expression:
    if not insn.predicates:
        return value
    # A condition may guard the loads of the next, and loopy keeps them in no order either.
    return p.If(p.LogicalAnd(tuple(sorted(insn.predicates, key=str))), value, otherwise)
