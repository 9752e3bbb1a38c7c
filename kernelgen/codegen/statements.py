"""A function's body as a tree that knows what each statement reads and writes.

`Reader` makes it from cgen's tree, `scopes.py` rewrites it, and `written_out` turns it back.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import cgen
import loopy as lp
import pymbolic.primitives as p
from pymbolic.mapper import IdentityMapper
from pymbolic.mapper.stringifier import PREC_NONE
from pymbolic.typing import Expression

from kernelgen.codegen.expressions import ADDRESS_OF, Printer, terms_of
from kernelgen.transforms.loopy_compat import CExpression, Literal, ScopingBlock
from kernelgen.transforms.nest import nodes_of

Names = frozenset[str]
#: Without its indentation, a line is cut if it would be longer than this.
_WIDTH = 88


def names_in(*expressions: Expression | None) -> Names:
    return frozenset(node.name for node in nodes_of(*expressions) if isinstance(node, p.Variable))


class Substitution(IdentityMapper[[]]):
    """Replaces variables and conditional expressions."""

    def __init__(self, replacements: Mapping[Expression, Expression]) -> None:
        self.replacements = replacements

    def __call__(self, expr: Expression | None) -> Expression | None:
        return None if expr is None else self.rec(expr)

    def map_variable(self, expr: p.Variable) -> Expression:
        return self.replacements.get(expr, expr)

    def map_literal(self, expr: Literal) -> Expression:
        return expr

    def map_if(self, expr: p.If) -> Expression:
        return self.replacements.get(expr) or super().map_if(expr)


@dataclass(frozen=True)
class Assignment:
    """`target = value;`, which declares the target if it has a `type`."""

    target: Expression
    value: Expression | None
    type: cgen.Declarator | None = None
    is_const: bool = False
    #: The names in a value that is text.
    quoted: Names = frozenset()

    @cached_property
    def _places(self) -> list[Expression]:
        """The target, and the further results of a call."""
        arguments = self.value.parameters if isinstance(self.value, p.Call) else ()
        pointers = [a for a in arguments if isinstance(a, p.Call) and a.function == ADDRESS_OF]
        return [self.target, *(pointer.parameters[0] for pointer in pointers)]

    @cached_property
    def replaces(self) -> Names:
        """The variables that it sets as a whole."""
        return frozenset(place.name for place in self._places if isinstance(place, p.Variable))

    @cached_property
    def writes(self) -> Names:
        return frozenset(map(holder_of, self._places))

    @cached_property
    def needs(self) -> Names:
        """The variables whose earlier values matter. To set one entry is to keep the others."""
        names = [n.name for n in nodes_of(self.target, self.value) if isinstance(n, p.Variable)]
        for name in self.replaces:
            names.remove(name)
        return self.quoted.union(names)

    @cached_property
    def mentions(self) -> Names:
        return self.needs | self.writes

    def mapped(self, substitute: Substitution) -> Assignment:
        return replace(self, target=substitute(self.target), value=substitute(self.value))


@dataclass(frozen=True)
class Text:
    """A comment, a barrier or a C instruction. It may read and write whatever it names."""

    node: cgen.Generable
    quoted: Names = frozenset()
    replaces = Names()
    needs = writes = mentions = property(lambda self: self.quoted)

    def mapped(self, substitute: Substitution) -> Text:
        return self


@dataclass(frozen=True)
class Nest:
    """A loop `for (index = start; index < limit; ++index)`, `if (limit)`, or a bare scope."""

    body: Sequence[Statement]
    limit: Expression | None = None
    index: p.Variable | None = None
    start: Expression | None = None
    type: cgen.Declarator | None = None
    hints: Sequence[cgen.Generable] = ()
    #: The body need not run.
    replaces = Names()

    @cached_property
    def needs(self) -> Names:
        return names_in(self.start, self.limit) | needed_after(self.body, Names())[0]

    @cached_property
    def writes(self) -> Names:
        return Names().union(*(statement.writes for statement in self.body))

    @cached_property
    def mentions(self) -> Names:
        return self.needs | self.writes

    @cached_property
    def quoted(self) -> Names:
        return Names().union(*(statement.quoted for statement in self.body))

    def mapped(self, substitute: Substitution) -> Nest:
        return self.around([statement.mapped(substitute) for statement in self.body], substitute)

    def around(self, body: Sequence[Statement], substitute: Substitution) -> Nest:
        """With another body, and a substitution in its head alone."""
        index, start, limit = map(substitute, (self.index, self.start, self.limit))
        return replace(self, body=body, index=index, start=start, limit=limit)


Statement = Assignment | Text | Nest


def holder_of(place: Expression) -> str:
    """The `a` of `a`, `a[i]` or `a[i].s0`."""
    return place.name if isinstance(place, p.Variable) else holder_of(place.aggregate)


def needed_after(body: Sequence[Statement], at_end: Names) -> list[Names]:
    """The variables that are live after 0, 1, ... statements."""
    live = [at_end]
    for statement in reversed(body):
        live.append(live[-1] - statement.replaces | statement.needs)
    return live[::-1]


@dataclass
class CountedLoop(cgen.Generable):
    """What our targets write in place of cgen's `For`, whose head is partly text."""

    head: Nest
    body: cgen.Generable

    def generate(self, with_semicolon: bool = True) -> Iterator[str]:
        yield from _loop(self.head, self.body).generate()


@dataclass
class Reader:
    """What it does not know, such as an atomic update, it keeps as `Text`."""

    kernel: lp.LoopKernel
    _remarks: set[str] = field(default_factory=set)

    @cached_property
    def _assignments(self) -> dict[str, Assignment]:
        """By their text, the last lines of C instructions that end by setting a variable."""
        found = {}
        for insn in self.kernel.instructions:
            if isinstance(insn, lp.CInstruction) and len(insn.assignees) == 1:
                *_, last = lines = insn.code.split("\n")
                target, _, value = last.removesuffix(";").partition(" = ")
                if p.Variable(target) in insn.assignees and all(x.endswith(";") for x in lines):
                    found[last] = Assignment(
                        p.Variable(target), Literal(value), quoted=_words(value)
                    )
        return found

    def read(self, node: cgen.Generable) -> list[Statement]:
        match node:
            case ScopingBlock(contents=[cgen.Initializer(), *_]):
                # A loop that runs once, whose index loopy declares even if nothing reads it.
                first, *others = self.read(cgen.Block(node.contents))
                if first.writes.isdisjoint(Nest(others).mentions):
                    return others
                return [Nest([first, *others])]
            case cgen.Block() if not isinstance(node, ScopingBlock):
                return [statement for item in node.contents for statement in self.read(item)]
            case CountedLoop():
                return self._nested(node.head, node.body)
            case cgen.If(condition=CExpression(), else_=None):
                return self._nested(Nest((), node.condition.expr), node.then_)
            case cgen.Assign(lvalue=CExpression(), rvalue=CExpression()):
                return [Assignment(node.lvalue.expr, node.rvalue.expr)]
            case cgen.Initializer(vdecl=cgen.Const(), data=CExpression()):
                index = node.vdecl.subdecl
                return [Assignment(p.Variable(index.name), node.data.expr, index, is_const=True)]
            case cgen.LineComment():
                # An unrolled loop repeats its instructions' comments.
                is_new = node.text not in self._remarks
                self._remarks.add(node.text)
                return [Text(node)] * is_new
            case cgen.Line(text=""):
                return []
            case cgen.Line() if node.text in self._assignments:
                return [self._assignments[node.text]]
        return [Text(node, _words(str(node)))]

    def _nested(self, head: Nest, body: cgen.Generable) -> list[Statement]:
        """A comment on the first statement inside is one on the whole."""
        statements = self.read(body)
        count = int(bool(statements) and _is_comment(statements[0]))
        return [*statements[:count], replace(head, body=statements[count:])]


def _words(text: str) -> Names:
    return frozenset(re.findall(r"\w+", text))


def _is_comment(statement: Statement) -> bool:
    return isinstance(statement, Text) and isinstance(statement.node, cgen.LineComment)


def written_out(body: Sequence[Statement]) -> list[cgen.Generable]:
    nodes: list[cgen.Generable] = []
    for type_name, run in groupby(body, _unset_type):
        if type_name:
            nodes += _declarations(
                type_name, [_declarator(s) for s in run if isinstance(s, Assignment)]
            )
            continue
        for statement in run:
            nodes += [cgen.Line()] * (_is_comment(statement) and bool(nodes))
            if isinstance(statement, Text):
                nodes.append(statement.node)
            else:
                nodes += [_nest(statement)] if isinstance(statement, Nest) else _lines(statement)
    return nodes


def _code(expression: Expression) -> str:
    return Printer()(expression, PREC_NONE)


def _unset_type(statement: Statement) -> str:
    """The type of a declaration that gives no value."""
    if isinstance(statement, Assignment) and statement.value is None:
        return " ".join(_declarator(statement).get_decl_pair()[0])
    return ""


def _declarator(statement: Assignment) -> cgen.Declarator:
    declarator, name = statement.type, statement.target.name
    assert declarator is not None
    return declarator if declarator.name == name else cgen.Value(declarator.ctype, name)


def _filled(parts: Iterable[str], separator: str, width: int) -> list[str]:
    """As many parts to a line as fit."""
    lines: list[str] = []
    for part in parts:
        if lines and len(lines[-1]) + len(part) < width:
            lines[-1] += separator + part
        else:
            lines.append(part)
    return lines


def _declarations(type_name: str, declarators: Sequence[cgen.Declarator]) -> list[cgen.Statement]:
    names = (declarator.get_decl_pair()[1] for declarator in declarators)
    lines = _filled(names, ", ", _WIDTH - len(type_name))
    return [cgen.Statement(f"{type_name} {line}") for line in lines]


def _lines(statement: Assignment) -> list[cgen.Generable]:
    """A long value is cut between its terms or branches."""
    value, head = statement.value, f"{_code(statement.target)} ="
    first, *others = terms_of(value)
    if statement.type:
        declarator = _declarator(statement)
        head = f"{(cgen.Const(declarator) if statement.is_const else declarator).inline()} ="
    elif first == statement.target and len(others) == 1:
        value, head = others[0], f"{_code(first)} +="
    start, *parts = Printer().parts(value)
    parts = [f"{head} {start}", *parts]
    lines = _filled(parts, " ", _WIDTH)
    if isinstance(value, p.If) and len(lines) > 1:
        lines = parts
    *lines, last = lines[0], *(f"    {line}" for line in lines[1:])
    return [*map(cgen.Line, lines), cgen.Statement(last)]


def _nest(nest: Nest) -> cgen.Generable:
    nodes = written_out(nest.body)
    if nest.limit is None:
        return cgen.Block(nodes)
    is_bare = len(nodes) == 1 and isinstance(nest.body[0], Assignment) and not nest.body[0].type
    body = nodes[0] if is_bare else cgen.Block(nodes)
    return _loop(nest, body) if nest.index else cgen.If(_code(nest.limit), body)


def _loop(head: Nest, body: cgen.Generable) -> cgen.Generable:
    assert head.type is not None
    index = _code(head.index)
    start = f"{head.type.ctype} {index} = {_code(head.start)}"
    condition = _code(p.Comparison(head.index, "<", head.limit))
    return cgen.Collection([*head.hints, cgen.For(start, condition, f"++{index}", body)])
