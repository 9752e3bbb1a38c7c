"""Rewrite a function's body for its reader. A compiler makes the same instructions of both.

double t, term, term_1;                    for (int j = 0; j < n; ++j)
for (int j = 0; j < n; ++j)                {
{                                     ->     double const t = q[j] * x;
  t = q[j] * x;  term = t;                   total += t;
  term_1 = term;  total += term_1;         }
}
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from itertools import count

import cgen
import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.codegen.statements import (
    Assignment,
    Names,
    Nest,
    Statement,
    Substitution,
    holder_of,
    names_in,
    needed_after,
)
from kernelgen.transforms.loopy_compat import POD
from kernelgen.transforms.nest import nodes_of

Body = Sequence[Statement]


def localize(
    body: Body, private: Mapping[str, cgen.Declarator], kernel: lp.LoopKernel, index: POD
) -> list[Statement]:
    """The body with its own declarations of the `private` variables. `index` is the loops' type."""
    quoted = Nest(body).quoted
    declaring = _Declaring(private, quoted)
    body = declaring.declared(_without_unused(body, private.keys() - quoted), {}, Names())
    body = _without_copies(body, declaring.types, declaring.changed | quoted)
    integers = {
        a.name for a in kernel.args if isinstance(a, lp.ValueArg) and a.dtype == index.dtype
    }
    integers |= {
        n for n, t in declaring.types.items() if isinstance(t, POD) and t.ctype == index.ctype
    }
    variables = {*kernel.arg_dict, *kernel.temporary_variables, *declaring.types}
    body = _with_named_indices(body, {}, Names(variables - (integers - declaring.changed)), index)
    taken = Names({*kernel.arg_dict, *kernel.temporary_variables.keys() - private.keys()})
    arrays = Names(name for name, declarator in private.items() if not isinstance(declarator, POD))
    return _with_short_names(body, {}, taken | arrays | quoted, taken | arrays | quoted)


def _without_unused(body: Body, candidates: Set[str]) -> Body:
    """Drop the variables that only feed one another, such as a count that no result needs."""

    def mark(statements: Body) -> None:
        for statement in reversed(statements):
            if isinstance(statement, Nest):
                unused.difference_update(names_in(statement.start, statement.limit))
                mark(statement.body)
            elif not statement.writes <= unused:
                unused.difference_update(statement.mentions)

    def kept(statements: Body) -> Body:
        return [
            replace(statement, body=kept(statement.body))
            if isinstance(statement, Nest)
            else statement
            for statement in statements
            if not (isinstance(statement, Assignment) and statement.writes <= unused)
        ]

    unused, before = set(candidates), -1
    while len(unused) != before:
        before = len(unused)
        mark(body)
    return kept(body)


class _Declaring:
    """Starts a new variable, `name#k`, at each assignment whose value stays within its block."""

    def __init__(self, private: Mapping[str, cgen.Declarator], quoted: Names) -> None:
        self._private, self._quoted = private, quoted
        self.types: dict[str, cgen.Declarator] = {}
        #: The new variables that are set after their declaration.
        self.changed: set[str] = set()

    def declared(
        self, body: Body, outer: Mapping[p.Variable, p.Variable], kept: Names
    ) -> list[Statement]:
        """`kept` holds the variables whose values may be read once this block has ended."""
        known, result = dict(outer), list[Statement]()
        for statement, live in zip(body, needed_after(body, kept)[1:], strict=True):
            if statement.replaces and statement.writes.isdisjoint(live | kept):
                continue
            if isinstance(statement, Nest):
                result += self._nest(statement, known, kept | live | statement.needs)
            else:
                result += self._simple(statement, known, kept)
        return [self._finished(statement) for statement in result]

    def _nest(self, nest: Nest, known: dict[p.Variable, p.Variable], kept: Names) -> Body:
        starts = self._unset(nest.mentions & kept, known)
        return [*starts, nest.around(self.declared(nest.body, known, kept), Substitution(known))]

    def _simple(
        self, statement: Statement, known: dict[p.Variable, p.Variable], kept: Names
    ) -> Body:
        target = statement.target if isinstance(statement, Assignment) else None
        name = target.name if isinstance(target, p.Variable) else ""
        own = {name} & self._private.keys()
        starts = self._unset(statement.needs | statement.writes - own, known)
        if target in known and name in kept | self._quoted:
            own = set()
        written = (known.get(p.Variable(other)) for other in statement.writes - own)
        self.changed.update(variable.name for variable in written if variable)
        statement = statement.mapped(Substitution(known))
        if own and isinstance(statement, Assignment):
            new = self._new(name, known)
            statement = replace(statement, target=new.target, type=new.type)
        return [*starts, statement]

    def _unset(self, names: Names, known: dict[p.Variable, p.Variable]) -> list[Statement]:
        missing = sorted(n for n in names if n in self._private and p.Variable(n) not in known)
        return [self._new(name, known) for name in missing]

    def _new(self, name: str, known: dict[p.Variable, p.Variable]) -> Assignment:
        declarator = self._private[name]
        keeps_name = name in self._quoted or not isinstance(declarator, POD)
        new = name if keeps_name else f"{name}#{len(self.types)}"
        self.types[new] = declarator
        known[p.Variable(name)] = p.Variable(new)
        return Assignment(p.Variable(new), None, declarator)

    def _finished(self, statement: Statement) -> Statement:
        if isinstance(statement, Assignment) and statement.type:
            return replace(statement, is_const=statement.target.name not in self.changed)
        return statement


def _without_copies(body: Body, types: Mapping[str, cgen.Declarator], fixed: set[str]) -> Body:
    """Read a variable itself in place of its copy, wherever it has not changed meanwhile."""
    statements, result = list(body), list[Statement]()
    for k, statement in enumerate(statements):
        if isinstance(statement, Nest):
            statement = replace(statement, body=_without_copies(statement.body, types, fixed))
        elif isinstance(statement, Assignment) and _is_copy(statement, types, fixed):
            name, sources = statement.target.name, names_in(statement.value)
            users = [j for j in range(k + 1, len(statements)) if name in statements[j].needs]
            last = max(users, default=k)
            # An assignment reads before it writes.
            between = statements[k + 1 : last + isinstance(statements[last], Nest)]
            is_cheap = isinstance(statement.value, p.Variable) or (
                len(users) == 1 and isinstance(statements[last], Assignment)
            )
            if is_cheap and all(sources.isdisjoint(other.writes) for other in between):
                substitute = Substitution({statement.target: statement.value})
                for j in users:
                    statements[j] = statements[j].mapped(substitute)
                continue
        result.append(statement)
    return result


def _is_copy(statement: Assignment, types: Mapping[str, cgen.Declarator], fixed: set[str]) -> bool:
    """Whether it gives a second name to a private variable or an entry, with no conversion."""
    if not (statement.type and isinstance(statement.value, p.Variable | p.Subscript)):
        return False
    source = types.get(holder_of(statement.value))
    return (
        source is not None
        and statement.target.name not in fixed
        and source.get_decl_pair()[0] == statement.type.get_decl_pair()[0]
    )


def _with_named_indices(
    body: Body, outer: Mapping[p.If, p.Variable], changing: Names, index: POD
) -> Body:
    """Name a conditional integer that bounds a loop, or that several subscripts share.

    It must not read the `changing` variables, which are all but the constant integers.
    """

    def conditionals(statement: Statement) -> list[Expression]:
        if isinstance(statement, Nest):
            found = [statement.start, statement.limit] if statement.index else []
        elif isinstance(statement, Assignment):
            nodes = nodes_of(statement.target, statement.value)
            found = nodes_of(*(node.index for node in nodes if isinstance(node, p.Subscript)))
        else:
            return []
        return [n for n in found if isinstance(n, p.If) and changing.isdisjoint(names_in(n))]

    each = list(map(conditionals, body))
    uses = Counter(node for nodes in each for node in nodes)
    named, result = dict(outer), list[Statement]()
    for statement, nodes in zip(body, each, strict=True):
        for node in nodes:
            if node not in named and (isinstance(statement, Nest) or uses[node] > 1):
                name = "clamped"
                if isinstance(statement, Nest):
                    name = "end" if node is statement.limit else "start"
                named[node] = p.Variable(f"{name}#i{len(named)}")
                result.append(Assignment(named[node], node, index, is_const=True))
        if isinstance(statement, Nest):
            inner = _with_named_indices(statement.body, named, changing, index)
            statement = statement.around(inner, Substitution(named))
        elif named:
            statement = statement.mapped(Substitution(named))
        result.append(statement)
    return result


def _with_short_names(
    body: Body, outer: Mapping[p.Variable, p.Variable], taken: Names, fixed: Names
) -> list[Statement]:
    """Number a name only where another of its kind is in scope."""

    def short(variable: p.Variable) -> p.Variable:
        if variable.name in fixed:
            return variable
        stem = re.sub(r"(_\d+)*(#.*)?$", "", variable.name)
        names = (f"{stem}_{k}" if k else stem for k in count())
        return p.Variable(next(name for name in names if name not in taken))

    known, result = dict(outer), list[Statement]()
    for statement in body:
        if isinstance(statement, Nest):
            index = {statement.index: short(statement.index)} if statement.index else {}
            inside = taken | names_in(*index.values())
            inner = _with_short_names(statement.body, known | index, inside, fixed)
            result.append(statement.around(inner, Substitution(known | index)))
            continue
        if isinstance(statement, Assignment) and statement.type:
            known[statement.target] = short(statement.target)
            taken |= {known[statement.target].name}
        result.append(statement.mapped(Substitution(known)))
    return result
