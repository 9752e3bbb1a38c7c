"""Pickle an object as its constructor call, so that a pickle holds public names alone."""

import copyreg
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

import sympy as sp

from kernelgen.transforms import Schedule

_PUBLIC = ("kernelgen", "kernelgen.linalg")


@dataclass(frozen=True)
class _PublicClass:
    """Stands for a class, which pickle would name by the private module that defines it."""

    name: str

    def __call__(self, /, *arguments: object, **keywords: object) -> object:
        return resolve_name(self.name)(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (self.name,)


def public_name(cls: type) -> str | None:
    """None for a user's subclass."""
    homes = (m for m in _PUBLIC if getattr(importlib.import_module(m), cls.__name__, None) is cls)
    return next((f"{module}:{cls.__name__}" for module in homes), None)


class Constructed:
    """An object that its constructor's arguments describe, for `repr` and for pickling."""

    #: Private attributes that are set after the constructor.
    _also_pickled: tuple[str, ...] = ()

    def _constructor_call(self) -> tuple[Sequence[object], Mapping[str, object]]:
        """The positional arguments, and the keywords that differ from their defaults."""
        raise NotImplementedError

    def __repr__(self) -> str:
        arguments, keywords = self._constructor_call()
        shown = [*map(_shown, arguments), *(f"{k}={_shown(v)}" for k, v in keywords.items())]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not (name := public_name(type(self))):
            return super().__reduce_ex__(protocol)
        arguments, keywords = self._constructor_call()
        # What a user has attached goes along.
        attached = {k: v for k, v in vars(self).items() if k[0] != "_" or k in self._also_pickled}
        return partial(_PublicClass(name), *arguments, **keywords), (), attached or None


def _reduce_schedule(schedule: Schedule) -> tuple[Any, ...]:
    return partial(_PublicClass("kernelgen.transforms:Schedule"), **asdict(schedule)), ()


copyreg.pickle(Schedule, _reduce_schedule)


def _shown(value: object) -> str:
    return repr(str(value) if isinstance(value, sp.Basic) else value)
