"""Passes that shorten a finished tape. loopy's time grows with the number of instructions."""

from collections import Counter
from collections.abc import Container

import pymbolic.primitives as p
from pymbolic.mapper import IdentityMapper, WalkMapper

from kernelgen.symbolic.lowering.tape import Expression, Loop, Statement, names_read

#: Pairs of functions that are cheaper together, and the function that gives both.
_COMPANIONS = {("sin", "cos"): "sincos", ("sqrt", "rsqrt"): "sqrt_rsqrt"}

_LONGEST_EXPRESSION = 16


def tidy(root: Loop, labelled: Container[str]) -> None:
    """A labelled sum keeps its own statement, wherever that changes no rounding."""
    _drop_unused(root)
    uses = _count_uses(root)
    for loop in root.loops():
        _fuse_companions(loop)
        _inline_single_uses(loop, uses, labelled)


def _drop_unused(root: Loop) -> None:
    needed = {name for loop in root.loops() for name in names_read((loop.lower, loop.upper))}
    unused = set()
    for statement in reversed(list(root.statements())):
        if statement.pure and needed.isdisjoint(names_read(statement.assignees)):
            unused.add(id(statement))
        else:
            needed |= names_read((statement.expression, *statement.assignees))
    for loop in root.loops():
        loop.body = [item for item in loop.body if id(item) not in unused]


def _fuse_companions(loop: Loop) -> None:
    calls = {
        item.expression: item
        for item in loop.body
        if isinstance(item, Statement) and isinstance(item.expression, p.Call)
    }
    for (first, second), both in _COMPANIONS.items():
        for call, statement in calls.items():
            partner = calls.get(p.Call(p.Variable(second), call.parameters))
            if call.function == p.Variable(first) and partner:
                early, late = sorted(map(loop.body.index, (statement, partner)))
                loop.body[early] = Statement(
                    statement.assignees + partner.assignees,
                    p.Call(p.Variable(both), call.parameters),
                )
                del loop.body[late]


class _UseCounter(WalkMapper[[]]):
    def __init__(self) -> None:
        self.uses: Counter[str] = Counter()

    def map_variable(self, expr: p.Variable) -> None:
        self.uses[expr.name] += 1


def _count_uses(part: Loop | Expression) -> Counter[str]:
    counter = _UseCounter()
    counter(tuple(s.expression for s in part.statements()) if isinstance(part, Loop) else part)
    return counter.uses


class _Inliner(IdentityMapper[[]]):
    """Substitutes waiting definitions wherever C will round as it would have before.

    loopy prints a + (b + c) without the brackets. That is harmless only if b and c are
    products, which then become fused multiply-adds.
    """

    def __init__(self) -> None:
        self.waiting: dict[str, Expression] = {}
        self.inlined: set[str] = set()

    def map_variable(self, expr: p.Variable) -> Expression:
        if expr.name not in self.waiting:
            return expr
        self.inlined.add(expr.name)
        return self.waiting[expr.name]

    def map_sum(self, expr: p.Sum) -> Expression:
        first, *others = expr.children
        if len(others) == 1 and self._regroups_sum(others[0]) and not self._regroups_sum(first):
            first, others = others[0], [first]
        return p.Sum(
            (
                self.rec(first),
                *(term if self._regroups_sum(term) else self.rec(term) for term in others),
            )
        )

    def map_product(self, expr: p.Product) -> Expression:
        first, second = expr.children
        if first == -1:
            return p.Product((first, self.rec(second)))
        if self._is_waiting(second, p.Product):
            first, second = second, first
        keep = self._is_waiting(second, p.Product)
        return p.Product((self.rec(first), second if keep else self.rec(second)))

    def _is_waiting(self, operand: Expression, kind: type) -> bool:
        return isinstance(operand, p.Variable) and isinstance(self.waiting.get(operand.name), kind)

    def _regroups_sum(self, term: Expression) -> bool:
        return self._is_waiting(term, p.Sum) and not _is_dot_product(self.waiting[term.name])


class _Outliner(IdentityMapper[[]]):
    """Puts these sums' names back, except in another sum, where C adds their terms one by one."""

    def __init__(self, names: dict[p.Sum, str]) -> None:
        self.names = names
        self.restored: set[str] = set()

    def map_sum(self, expr: p.Sum) -> Expression:
        if expr not in self.names:
            return self._within(expr)
        self.restored.add(self.names[expr])
        return p.Variable(self.names[expr])

    def _within(self, expr: Expression) -> Expression:
        is_sum = isinstance(expr, p.Sum)
        return p.Sum(tuple(map(self._within, expr.children))) if is_sum else self.rec(expr)


def _is_dot_product(expression: Expression) -> bool:
    if isinstance(expression, p.Sum):
        return all(map(_is_dot_product, expression.children))
    return isinstance(expression, p.Product) and (
        expression.children[0] != -1 or isinstance(expression.children[1], p.Product)
    )


def _inline_single_uses(loop: Loop, uses: Counter[str], labelled: Container[str]) -> None:
    inliner = _Inliner()
    for item in loop.body:
        # Stores stay plain, because a schedule may run them one lane at a time.
        if isinstance(item, Loop) or isinstance(item.assignees[0], p.Subscript):
            continue
        item.expression = inliner(item.expression)
        name = item.assignees[0].name
        if (
            item.movable
            and uses[name] == 1
            and (_count_uses(item.expression).total() <= _LONGEST_EXPRESSION)
        ):
            inliner.waiting[name] = item.expression

    def is_inlined(item: Statement | Loop) -> bool:
        return (
            isinstance(item, Statement)
            and item.movable
            and item.assignees[0].name in inliner.inlined
        )

    # Afterwards, so that labels have no say in what else is inlined.
    sums = {
        expression: name
        for name, expression in inliner.waiting.items()
        if name in labelled and name in inliner.inlined and isinstance(expression, p.Sum)
    }
    outliner = _Outliner(sums)
    for item in loop.body if sums else ():
        if isinstance(item, Statement) and not is_inlined(item):
            item.expression = outliner(item.expression)
    inliner.inlined -= outliner.restored
    loop.body = [item for item in loop.body if not is_inlined(item)]
