"""All that decides a kernel's code, as a value."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import sympy as sp


@dataclass(frozen=True)
class Recipe(ABC):
    """Subclasses are frozen dataclasses of numbers, text, tuples, dtypes and sympy expressions."""

    real: np.dtype

    @abstractmethod
    def build(self) -> Any:
        """Return the plain loopy program, with its roles marked."""

    def tuned_as(self) -> Recipe:
        """The recipe whose tuning records this one shares."""
        return self

    def text(self) -> str:
        """A text that is the same in every process, and differs between recipes."""
        return _text(self)


def _text(value: object) -> str:
    if is_dataclass(value):
        return type(value).__name__ + _text(tuple(getattr(value, f.name) for f in fields(value)))
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, frozenset):
        return repr(sorted(map(_text, value)))
    return sp.srepr(value, order="none") if isinstance(value, sp.Basic) else repr(value)
