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


class _Runner:
    run: Any = None
    is_final = False


_runner = _Runner()


def eager(function: Function) -> Function:
    """The function, which now runs as plain Python, on plain tensors."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if _is_plain():
            return function(*arguments, **keywords)
        return _runner.run(function, arguments, keywords)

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


def _is_plain() -> bool:
    """Whether nothing of torch's can be watching. If something can, this readies `_runner`."""
    if _runner.is_final:
        return False
    if "torch.func" not in sys.modules:
        return True
    if _runner.run is None or "torch._dynamo" in sys.modules:
        from kernelgen.interop.torch_calls import run, torch

        # Importing the compiler takes a second, and nothing is compiled until somebody has.
        has_compiler = "torch._dynamo" in sys.modules
        _runner.run = torch.compiler.disable(run) if has_compiler else run
        _runner.is_final = has_compiler
    return False


# The mark of `torch.compiler.assume_constant_result`. The compiler then calls this function and
# does not trace it, which would fail where `sys.modules` changes meanwhile.
_is_plain._dynamo_marked_constant = True  # type: ignore[attr-defined]
