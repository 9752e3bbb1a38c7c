"""The registry of functions, and what differs between the kinds of C they are written in."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

QUICK = "quick_"


@dataclass(frozen=True)
class Dialect:
    language: str
    real_dtype: np.dtype
    width: int = 1
    #: Use only the compiler's own functions, as reference kernels do.
    plain: bool = False

    @property
    def double(self) -> bool:
        return self.real_dtype == np.float64

    @property
    def type(self) -> str:
        return self._vector("double" if self.double else "float")

    @property
    def bits_type(self) -> str:
        if self.language == "cuda":
            return "unsigned long long" if self.double else "unsigned"
        return self._vector("ulong" if self.double else "uint")

    @property
    def nvidia(self) -> str:
        """The preprocessor condition under which inline PTX works."""
        if self.language == "cuda":
            return "defined(__CUDA_ARCH__)"
        return "defined(cl_nv_pragma_unroll) || defined(__NVPTX__)"

    def _vector(self, scalar: str) -> str:
        return scalar + (str(self.width) if self.width > 1 else "")

    def half(self) -> Dialect:
        return replace(self, width=self.width // 2)

    def number(self, value: float) -> str:
        return repr(float(value)) if self.double else f"{float(np.float32(value)):.9e}f"

    def splat(self, value: float | str) -> str:
        return f"({self.type}) ({value if isinstance(value, str) else self.number(value)})"

    def pattern(self, value: float) -> str:
        """The bits of a number, as an integer literal."""
        bits = np.array(value, self.real_dtype).view(f"u{self.real_dtype.itemsize}")
        return f"{int(bits):#x}U" + ("L" if self.double else "")

    def to_bits(self, value: str) -> str:
        if self.language == "opencl":
            return f"as_{self.bits_type}({value})"
        cast = "(unsigned long long) __double_as_longlong" if self.double else "__float_as_uint"
        return f"{cast}({value})"

    def from_bits(self, bits: str) -> str:
        if self.language == "opencl":
            return f"as_{self.type}({bits})"
        return f"{'__longlong_as_double' if self.double else '__uint_as_float'}({bits})"

    def builtin(self, name: str) -> str:
        return name + "f" if self.language == "cuda" and not self.double else name

    def any(self, condition: str) -> str:
        """A scalar condition. Folded by halves, because PoCL's `any` is a function call."""
        for _ in range(self.width.bit_length() - 1):
            condition = f"({condition}).lo | ({condition}).hi"
        return condition

    def table(self, name: str) -> Any:
        """Coefficients for this precision, from the scripts in tools/."""
        return _tables()[name][self.real_dtype.name]

    def horner(self, coefficients: Sequence[float], x: str) -> str:
        """A polynomial in x, the constant coefficient first."""
        if self.width > 1 and len(coefficients) > 5 and "*" not in x:
            # A CPU waits on one long chain, so the even and the odd terms each get their own.
            odd, even = (self.horner(coefficients[k::2], f"({x} * {x})") for k in (1, 2))
            return f"(({even} * {x} + {odd}) * {x} + {self.number(coefficients[0])})"
        text = self.number(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            text = f"({text}) * {x} + {self.number(coefficient)}"
        return f"({text})"


@cache
def _tables() -> Any:
    files = (file for file in resources.files(__package__).iterdir() if file.name.endswith(".json"))
    return {name: table for file in files for name, table in json.loads(file.read_text()).items()}


#: Writes a function's body, or None to leave this dialect to the next writer of that name.
Writer = Callable[[Dialect, "Library"], str | None]

_SIGNATURES: dict[str, tuple[list[str], list[str]]] = {}
_WRITERS: dict[str, list[Writer]] = {}


def function(name: str, arguments: str = "x", also_returns: str = "") -> Callable[[Writer], Writer]:
    """Register a writer. Later ones are asked first. Further results go through pointers."""

    def register(writer: Writer) -> Writer:
        _SIGNATURES[name] = (arguments.split(), also_returns.split())
        _WRITERS.setdefault(name, []).insert(0, writer)
        return writer

    return register


def vector_function(name: str, arguments: str = "x") -> Callable[[Writer], Writer]:
    """Register a writer that leaves single numbers to the next one."""

    def register(writer: Writer) -> Writer:
        function(name, arguments)(lambda c, library: writer(c, library) if c.width > 1 else None)
        return writer

    return register


class Library:
    """Collects the definitions that one program needs, each before its users."""

    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}

    @property
    def text(self) -> str:
        return "\n".join(self._definitions.values())

    def use(self, name: str, dialect: Dialect) -> str:
        """Define a function and return its name in C."""
        symbol = f"kg_{name}_{dialect.type}"
        if symbol in self._definitions:
            return symbol
        bodies = (writer(dialect, self) for writer in _WRITERS.get(name, ()))
        body = next(filter(None, bodies), None)
        if body is None:
            assert name.startswith(QUICK), f"the math library has no {name}"
            return self.use(name.removeprefix(QUICK), dialect)
        arguments, results = _SIGNATURES[name]
        parameters = ", ".join(
            [
                *(f"{dialect.type} {argument}" for argument in arguments),
                *(f"{dialect.type} *{result}" for result in results),
            ]
        )
        prefix = (
            "static __device__ __forceinline__"
            if dialect.language == "cuda"
            else "static inline __attribute__((always_inline))"
        )
        lines = textwrap.indent(textwrap.dedent(body).strip(), "  ")
        self._definitions[symbol] = (
            f"{prefix} {dialect.type} {symbol}({parameters})\n{{\n{lines}\n}}\n"
        )
        return symbol
