"""Generated code as plain data: all that a launch needs, and all that the cache holds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

#: An integer, a size's name, or (operator, left, right).
Count: TypeAlias = "int | str | Sequence[Any]"

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "max": max,
}


def evaluate(count: Count, sizes: Mapping[str, Any]) -> int:
    if isinstance(count, int | str):
        return count if isinstance(count, int) else int(sizes[count])
    return _OPERATORS[count[0]](evaluate(count[1], sizes), evaluate(count[2], sizes))


def printed(count: Count, is_operand: bool = False) -> str:
    """The count as Python would write it."""
    if isinstance(count, int | str):
        return str(count)
    symbol, left, right = count[0], count[1], count[2]
    if symbol in ("min", "max"):
        return f"{symbol}({printed(left)}, {printed(right)})"
    if symbol == "+":
        # The number last, as in n - 1.
        terms = sorted((left, right), key=lambda term: isinstance(term, int))
        text = " + ".join(map(printed, terms)).replace("+ -", "- ")
    else:
        text = f"{printed(left, True)} {symbol} {printed(right, True)}"
    return f"({text})" if is_operand else text


def evaluator(counts: Sequence[Count]) -> Callable[[Mapping[str, Any]], tuple[int, ...]]:
    """`evaluate` for several counts. It recalls recent sizes, which a small call would feel."""
    names = sorted({name for count in counts for name in _names_in(count)})

    @lru_cache(maxsize=32)
    def evaluated(*sizes: int) -> tuple[int, ...]:
        return tuple(evaluate(count, dict(zip(names, sizes, strict=True))) for count in counts)

    return lambda sizes: evaluated(*map(sizes.__getitem__, names))


def _names_in(count: Count) -> list[str]:
    if isinstance(count, int | str):
        return [count] if isinstance(count, str) else []
    return _names_in(count[1]) + _names_in(count[2])


@dataclass(frozen=True)
class Argument:
    name: str
    dtype: str
    is_array: bool
    is_written: bool


@dataclass(frozen=True)
class Definition:
    """A stage's function in parts, for a backend that gives it a head of its own."""

    parameters: list[str]
    #: In braces, and without the declarations of its local arrays.
    body: str
    #: The declaration of each, by its name.
    local_arrays: dict[str, str] = field(default_factory=dict)
    has_barriers: bool = False


@dataclass(frozen=True)
class Stage:
    """One launch. A stage starts when the one before it has ended."""

    function: str
    arguments: list[Argument]
    groups: list[Count]
    threads: list[int]
    definition: Definition


@dataclass(frozen=True, eq=False)
class Code:
    source: str
    stages: list[Stage]
    #: The bytes of each array that only carries values from stage to stage.
    scratch: dict[str, Count]
    #: The macros and helpers that come before the stages in the source.
    preamble: str = ""
    #: Makes the same code with at most so many threads in a group. It is not stored.
    with_threads: Callable[[int], Code] | None = None

    @cached_property
    def arrays(self) -> dict[str, bool]:
        """The arrays that a caller passes, each with whether it is written."""
        passed = [a for stage in self.stages for a in stage.arguments if a.name not in self.scratch]
        written = {a.name for a in passed if a.is_written}
        return {a.name: a.name in written for a in passed if a.is_array}

    def to_dict(self) -> dict[str, Any]:
        stages = [asdict(stage) for stage in self.stages]
        return {
            "source": self.source,
            "stages": stages,
            "scratch": self.scratch,
            "preamble": self.preamble,
        }

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Code:
        return Code(
            data["source"],
            [
                Stage(
                    **{
                        **stage,
                        "arguments": [Argument(**entry) for entry in stage["arguments"]],
                        "definition": Definition(**stage["definition"]),
                    }
                )
                for stage in data["stages"]
            ],
            data["scratch"],
            data["preamble"],
        )
