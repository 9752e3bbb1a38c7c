"""A sequential program under construction: nested loops of real-valued pymbolic assignments.

Arithmetic is recorded once however often it is asked for, and lands in the outermost loop where
its operands are known. That is all there is to sharing subexpressions and to hoisting.
"""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pymbolic.primitives as p
from pymbolic.mapper.dependency import DependencyMapper
from pymbolic.typing import Expression

#: An operand: a float, a variable, or a negated variable.
Real: TypeAlias = float | p.Variable | p.Product

INDEX = np.dtype(np.int32)
_CALL_DELAY = 5

_dependencies = DependencyMapper(
    include_subscripts=False, include_lookups=False, include_calls="descend_args"
)


def names_read(expression: Expression) -> set[str]:
    return {variable.name for variable in _dependencies(expression)}


def if_(
    a: Expression, comparison: str, b: Expression, then: Expression, otherwise: Expression
) -> p.If:
    return p.If(p.Comparison(a, comparison, b), then, otherwise)


@dataclass
class Statement:
    assignees: tuple[Expression, ...]
    expression: Expression
    #: Written once, from values that never change, so it may be dropped when unused.
    pure: bool = True
    #: Pure arithmetic, which may also move into its only user.
    movable: bool = False
    roles: tuple[Hashable, ...] = ()
    #: An integer variable. The statement runs only where that is not zero.
    when: p.Variable | None = None


@dataclass
class Loop:
    """`for index in range(lower, upper)`. The outermost one has no index and runs once."""

    index: str | None = None
    lower: Expression = 0
    upper: Expression = 1
    roles: tuple[Hashable, ...] = ()
    body: list["Statement | Loop"] = field(default_factory=list)
    comment: str = ""

    def loops(self) -> Iterator["Loop"]:
        yield self
        for item in self.body:
            if isinstance(item, Loop):
                yield from item.loops()

    def statements(self) -> Iterator[Statement]:
        for item in self.body:
            yield from item.statements() if isinstance(item, Loop) else (item,)


class Tape:
    """Records a program whose floating-point values all have type `real`."""

    def __init__(self, real_dtype: np.dtype) -> None:
        self.real_dtype = real_dtype
        self.root = Loop()
        #: The type and shape of every temporary.
        self.temporaries: dict[str, tuple[np.dtype, tuple[int, ...]]] = {}
        #: The temporaries that get their names once the tape is finished.
        self.unnamed: set[str] = set()
        #: What the formula calls some of those, and some arguments.
        self.labels: dict[str, str] = {}
        self._open = [self.root]
        self._places: dict[str, tuple[int, int]] = {}
        self._recorded: dict[Expression, p.Variable] = {}
        self._definitions: dict[p.Variable, Expression] = {}
        self._delays: dict[str, int] = {}
        self._suffixes: dict[str, int] = {}

    # Structure

    def declare(self, name: str) -> p.Variable:
        """Reserve a name that is defined outside, such as an argument's."""
        assert name not in self._places, name
        return self._new_name(name, 0)

    @contextmanager
    def loop(
        self,
        name: str,
        upper: Expression,
        *roles: Hashable,
        lower: Expression = 0,
    ) -> Iterator[p.Variable]:
        index = self._new_name(name, len(self._open))
        self._open.append(Loop(index.name, lower, upper, roles))
        yield index
        finished = self._open.pop()
        self._open[-1].body.append(finished)

    def load(self, name: str, expression: Expression, dtype: np.dtype | None = None) -> p.Variable:
        """Name an entry of an input array, or a function of loop indices."""
        return self._define(expression, name, dtype, movable=False)

    def variable(
        self,
        name: str,
        initial: Expression,
        dtype: np.dtype | None = None,
        role: Hashable | None = None,
    ) -> p.Variable:
        """Start a variable that `assign` may change. Arithmetic needs a `read` of it."""
        variable = self._temporary(name, len(self._open) - 1, dtype)
        self.assign(variable, initial, *[role] * (role is not None))
        return variable

    def array(self, name: str, length: int, dtype: np.dtype | None = None) -> p.Variable:
        """Start a small private array, whose entries are used like variables."""
        return self._temporary(name, len(self._open) - 1, dtype, (length,))

    def read(self, place: Expression, name: str | None = None) -> p.Variable:
        """Take the present value of a variable, or of an entry of a private array."""
        holder = place.aggregate if isinstance(place, p.Subscript) else place
        copy = self._temporary(name, len(self._open) - 1, self.temporaries[holder.name][0])
        self._open[-1].body.append(Statement((copy,), place))
        return copy

    def assign(
        self,
        place: Expression,
        expression: Expression,
        *roles: Hashable,
        when: p.Variable | None = None,
    ) -> None:
        """Change a variable or an array entry, here and now. `when` comes from `variable`."""
        statement = Statement((place,), expression, pure=False, roles=roles, when=when)
        self._open[-1].body.append(statement)

    def depth(self, operand: Expression) -> int:
        """The number of loops around the place where an operand becomes known."""
        return self._place(operand)[0]

    def delay(self, operand: Expression) -> int:
        """Roughly the longest chain of instructions that an operand waits for in its own loop."""
        depth = self.depth(operand)
        names = (name for name in names_read(operand) if self._places[name][0] == depth)
        return max((self._delays.get(name, 0) for name in names), default=0)

    def is_nan_with(self, value: Real, operand: Real) -> bool:
        """Whether the value is sure to be NaN wherever the operand is."""
        if isinstance(operand, float):
            return not math.isnan(operand)
        match self._definitions.get(operand, operand):
            case (
                p.Product(children=(float() | int() as number, other))
                | p.Quotient(numerator=other, denominator=float() as number)
            ) if 1e-30 < abs(number) < 1e30 and self.is_nan_with(value, other):
                return True
        seen, waiting = set(), [value]
        while waiting and operand not in seen:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += _nan_passers(self._definitions.get(node, node))
        return operand in seen

    def comment(self, text: str) -> None:
        """Say in the code what the innermost open loop is for."""
        self._open[-1].comment = text

    def label(self, operand: Real, name: str) -> None:
        """Say what a value is called. The first name stays, and a number takes none."""
        if isinstance(operand, p.Variable):
            self.labels.setdefault(operand.name, name)
        elif isinstance(operand, p.Product):
            self.label(operand.children[1], f"minus_{name}")

    def renamed(self, temporary: p.Variable, stem: str) -> p.Variable:
        """A new temporary to stand in for this one."""
        return self._temporary(stem, 0, *self.temporaries.pop(temporary.name))

    # Arithmetic

    def negate(self, a: Real) -> Real:
        if isinstance(a, float):
            return -a if a else 0.0
        return a.children[1] if isinstance(a, p.Product) else p.Product((-1, a))

    def add(self, a: Real, b: Real) -> Real:
        if isinstance(a, float) and isinstance(b, float):
            return a + b
        if a == 0 or b == 0:
            return b if a == 0 else a
        return self._define(p.Sum(tuple(sorted((a, b), key=self._place))))

    def multiply(self, a: Real, b: Real) -> Real:
        if a == 0 or b == 0:
            return 0.0
        if isinstance(a, float) and isinstance(b, float):
            return a * b
        if _is_negated(a):
            return self.negate(self.multiply(self.negate(a), b))
        if _is_negated(b):
            return self.negate(self.multiply(a, self.negate(b)))
        if a == 1 or b == 1:
            return b if a == 1 else a
        return self._define(p.Product(tuple(sorted((a, b), key=self._place))))

    def divide(self, a: Real, b: Real) -> Real:
        if a == 0 or b == 1:
            return a
        if isinstance(a, float) and isinstance(b, float) and b:
            return a / b
        return self._define(p.Quotient(a, b))

    def call(self, function: str, *arguments: Real) -> Real:
        """Apply a function of the math library."""
        return self._define(p.Call(p.Variable(function), arguments), movable=False)

    def calls(self, function: str, count: int, *arguments: Real) -> tuple[Real, ...]:
        """Apply a function of the math library that has `count` results."""
        call = p.Call(p.Variable(function), arguments)
        keys = [p.Subscript(call, k) for k in range(count)]
        if keys[0] not in self._recorded:
            depth = self.depth(call)
            results = tuple(self._temporary(None, depth, None) for _ in keys)
            self._open[depth].body.append(Statement(results, call))
            self._recorded.update(zip(keys, results, strict=True))
            self._delays |= {result.name: self.delay(call) + _CALL_DELAY for result in results}
        return tuple(self._recorded[key] for key in keys)

    def select(self, a: Real, comparison: str, b: Real, then: Real, otherwise: Real) -> Real:
        """`then if a <comparison> b else otherwise`, where only `!=` holds for a NaN."""
        if then == otherwise:
            return then
        if isinstance(a, float) and isinstance(b, float):
            holds = {"<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b, "==": a == b, "!=": a != b}
            return then if holds[comparison] else otherwise
        return self._define(if_(a, comparison, b, then, otherwise), movable=False)

    def _define(
        self,
        expression: Expression,
        name: str | None = None,
        dtype: np.dtype | None = None,
        movable: bool = True,
    ) -> p.Variable:
        key = expression if dtype is None else (expression, dtype)
        if key not in self._recorded:
            depth = self.depth(expression)
            self._recorded[key] = variable = self._temporary(name, depth, dtype)
            self._definitions[variable] = expression
            is_slow = isinstance(expression, p.Call)
            self._delays[variable.name] = self.delay(expression) + (_CALL_DELAY if is_slow else 1)
            self._open[depth].body.append(Statement((variable,), expression, movable=movable))
        return self._recorded[key]

    def _temporary(
        self,
        name: str | None,
        depth: int,
        dtype: np.dtype | None,
        shape: tuple[int, ...] = (),
    ) -> p.Variable:
        variable = self._new_name(name or "t", depth)
        if name is None:
            self.unnamed.add(variable.name)
        self.temporaries[variable.name] = (self.real_dtype if dtype is None else dtype, shape)
        return variable

    def _new_name(self, stem: str, depth: int) -> p.Variable:
        name = stem
        while name in self._places:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._places[name] = (depth, len(self._places))
        return p.Variable(name)

    def _place(self, expression: Expression) -> tuple[int, int]:
        return max((self._places[name] for name in names_read(expression)), default=(0, -1))


def _is_negated(a: Real) -> bool:
    return math.copysign(1, a) < 0 if isinstance(a, float) else isinstance(a, p.Product)


def _nan_passers(expression: Expression) -> tuple[Expression, ...]:
    """The operands that pass a NaN on, whatever the others are. That is not so in pow(1, x)."""
    match expression:
        case p.Sum() | p.Product():
            return expression.children
        case p.Quotient():
            return expression.numerator, expression.denominator
        case p.Call(parameters=(argument,)) if expression.function.name != "finite":
            return (argument,)
    return ()
