"""Keep `torch.compile` and `torch.func` out of the library's own code.

The one would trace sympy and loopy, and the other passes tensors that have no memory. Every
public function and class that a model may call is marked here. Without torch that does nothing.
"""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_SPECIAL = {"init", "call", "getitem", "getitems", "neg", "truediv", "pow"}
_SPECIAL |= {side + name for side in ("", "r") for name in ("add", "sub", "mul")}


def eager(function: Function) -> Function:
    """The function, which now runs as plain Python, on plain tensors."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if "torch" not in sys.modules:
            return function(*arguments, **keywords)
        return _run(function, arguments, keywords)

    return cast(Function, call)


def eager_methods(cls: Class) -> Class:
    """The class, with `eager` on its constructor, its arithmetic and its public methods."""
    for name, member in list(vars(cls).items()):
        is_public = not name.startswith("_") or (name[:2] == "__" and name[2:-2] in _SPECIAL)
        if is_public and inspect.isfunction(member):
            setattr(cls, name, eager(member))
        elif is_public and isinstance(member, staticmethod | classmethod):
            setattr(cls, name, type(member)(eager(member.__func__)))
    return cls


def _run(function: Callable[..., Any], arguments: tuple, keywords: dict[str, Any]) -> Any:
    """The first call that finds torch puts `torch_calls.run` in this function's place."""
    if not hasattr(sys.modules["torch"], "func"):
        return function(*arguments, **keywords)
    from kernelgen.runtime.torch_calls import run

    globals()["_run"] = run
    return run(function, arguments, keywords)
