"""All that decides a kernel's code, as a value."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from operator import methodcaller
from typing import TYPE_CHECKING, Any, ClassVar

import loopy as lp
import numpy as np
import sympy as sp

if TYPE_CHECKING:
    from kernelgen.ir.plan import Host


@dataclass(frozen=True)
class KernelSpec(ABC):
    """Subclasses are frozen dataclasses of numbers, text, tuples, dtypes and sympy expressions."""

    #: Whether each iteration takes its own path through memory, which SIMD lanes cannot speed up.
    is_irregular: ClassVar[bool] = False
    #: Whether one such iteration may take long. The spare threads of a last group repeat its last
    #: iteration, and a CPU would run them one after another.
    has_long_iterations: ClassVar[bool] = False

    real_dtype: np.dtype

    def __init_subclass__(cls) -> None:
        # Or `dataclass` would give each its own, which every launch would compute anew.
        cls.__hash__ = KernelSpec.__hash__  # type: ignore[method-assign]

    def __hash__(self) -> int:
        if (known := self.__dict__.get("_hash")) is None:
            values = map(self.__getattribute__, self.__dataclass_fields__)
            known = self.__dict__["_hash"] = hash((type(self), *values))
        return int(known)

    def __getstate__(self) -> dict[str, object]:
        """Another process has other hashes."""
        return {name: value for name, value in vars(self).items() if name != "_hash"}

    @abstractmethod
    def build(self) -> lp.TranslationUnit:
        """Return the plain loopy program, with its roles marked."""

    def describe(self) -> list[str]:
        """Lines for the opening comment of its code, which say what it computes."""
        return (inspect.getdoc(self) or "").splitlines()

    def meanings(self) -> dict[str, str]:
        """What to pass for the arguments whose names do not say it."""
        return {}

    def typical_bounds(self, host: Host) -> dict[str, int]:
        """Values for the loop bounds that the kernel reads from memory, to count its work by."""
        return {}

    def nudged(self, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        """Arguments that differ from these as rounding might, if that can show in a result."""
        return []

    def tuning_key(self) -> str | None:
        """What tuning records are filed under, or None for a kernel that is not worth tuning.

        Users' records hold these keys, so one never changes. A new field may join a key only
        where it has a value that was not possible before.
        """
        return None

    def text(self) -> str:
        """A text that is the same in every process, and differs between specs."""
        return _text(self, _all_fields)


def key_of(name: str, *values: object) -> str:
    """A tuning key. A dataclass among the values gives its own `tuning_key`."""
    return name + _text(values, methodcaller("tuning_key"))


def _all_fields(value: Any) -> str:
    values = tuple(getattr(value, field.name) for field in fields(value))
    return type(value).__name__ + _text(values, _all_fields)


def _text(value: object, of_dataclass: Callable[[Any], str]) -> str:
    if is_dataclass(value):
        return of_dataclass(value)
    if isinstance(value, tuple):
        return f"({', '.join(_text(part, of_dataclass) for part in value)})"
    if isinstance(value, frozenset):
        return repr(sorted(_text(part, of_dataclass) for part in value))
    return sp.srepr(value, order="none") if isinstance(value, sp.Basic) else repr(value)
