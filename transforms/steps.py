"""Keep a record of the transforms that run, as lines of Python that would run them again."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

import loopy as lp

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass
class Step:
    call: str
    #: What a transform of our own does, and the line that imports it. loopy's have neither.
    purpose: str = ""
    source: str = ""
    #: The transforms that it called in turn.
    inner: list[Step] = field(default_factory=list)


_taken: ContextVar[list[Step] | None] = ContextVar("taken", default=None)
_subject = ContextVar("subject", default="program")


@contextmanager
def recording() -> Iterator[list[Step]]:
    """The steps taken inside go to this list alone."""
    taken: list[Step] = []
    token = _taken.set(taken)
    try:
        yield taken
    finally:
        _taken.reset(token)


@contextmanager
def applied_to(variable: str) -> Iterator[None]:
    """The steps taken inside call their program by this name."""
    token = _subject.set(variable)
    try:
        yield
    finally:
        _subject.reset(token)


def subject() -> str:
    return _subject.get()


def record(*steps: Step) -> None:
    if (taken := _taken.get()) is not None:
        taken += steps


@contextmanager
def within(function: str, purpose: str, source: str = "") -> Iterator[None]:
    """What runs inside is one step, which calls that function on the program."""
    if _taken.get() is None:
        yield
        return
    with recording() as inner:
        yield
    record(Step(f"{subject()} = {function}({subject()})", purpose, source, inner))


def import_of(function: Callable[..., Any]) -> str:
    return f"from {function.__module__} import {function.__name__}"


def _text(value: object) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, enum.Enum):
        return f"lp.{type(value).__name__}.{value.name}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_text(k)}: {_text(v)}" for k, v in value.items()) + "}"
    if isinstance(value, set | frozenset | list | tuple):
        items = value if isinstance(value, list | tuple) else sorted(value)
        return f"[{', '.join(map(_text, items))}]"
    # Anything else picks out instructions that only one of our own transforms knows of.
    return repr(value) if value is None or isinstance(value, int) else "..."


def _recorded(function: _Function, name: str, purpose: str = "", source: str = "") -> _Function:
    @wraps(function)
    def run(program: Any, *arguments: Any, **keywords: Any) -> Any:
        if _taken.get() is None:
            return function(program, *arguments, **keywords)
        with recording() as inner:
            result = function(program, *arguments, **keywords)
        if result != program:
            named = (f"{key}={_text(value)}" for key, value in keywords.items())
            texts = ", ".join([subject(), *map(_text, arguments), *named])
            record(Step(f"{subject()} = {name}({texts})", purpose, source, inner))
        return result

    return run  # type: ignore[return-value]


def step(purpose: str) -> Callable[[_Function], _Function]:
    """Decorate a transform that loopy lacks. It takes a program or a kernel, and plain data."""
    return lambda function: _recorded(function, function.__name__, purpose, import_of(function))


def _loopys(name: str) -> Callable[..., Any]:
    return _recorded(getattr(lp, name), f"lp.{name}")


add_inames_for_unused_hw_axes = _loopys("add_inames_for_unused_hw_axes")
add_nosync = _loopys("add_nosync")
add_prefetch = _loopys("add_prefetch")
affine_map_inames = _loopys("affine_map_inames")
duplicate_inames = _loopys("duplicate_inames")
expand_subst = _loopys("expand_subst")
infer_unknown_types = _loopys("infer_unknown_types")
prioritize_loops = _loopys("prioritize_loops")
privatize_temporaries_with_inames = _loopys("privatize_temporaries_with_inames")
realize_reduction = _loopys("realize_reduction")
remove_unused_inames = _loopys("remove_unused_inames")
rename_iname = _loopys("rename_iname")
set_temporary_address_space = _loopys("set_temporary_address_space")
split_iname = _loopys("split_iname")
tag_array_axes = _loopys("tag_array_axes")
tag_inames = _loopys("tag_inames")
