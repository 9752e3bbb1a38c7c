"""The registry of functions, and what differs between the kinds of C they are written in."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import resources
from typing import Any

import numpy as np

QUICK = "quick_"
#: Before that prefix: a quick function that need have only float32's digits.
ROUGH = "rough_"
#: Before either: a root or a reciprocal that need not be rounded correctly.
APPROXIMATE = "approximate_"

#: NVRTC has no math.h.
CUDA_CONSTANTS = {
    name: f"#ifndef {name}\n#define {name} __int_as_float({bits})\n#endif"
    for name, bits in (("INFINITY", "0x7f800000"), ("NAN", "0x7fffffff"))
}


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
    def infinity(self) -> str:
        """INFINITY is a float, and a vector of doubles cannot choose between two floats."""
        return "(double) INFINITY" if self.double else "INFINITY"

    @property
    def divides_slowly(self) -> bool:
        """CUDA rounds a float's quotient correctly, by a long routine. OpenCL need not."""
        return self.language == "cuda" and not self.double

    def on_nvidia(self, body: str, otherwise: str = "") -> str:
        """`body` where inline PTX works."""
        if self.language == "cuda":
            return body
        return first_of({"defined(cl_nv_pragma_unroll) || defined(__NVPTX__)": body}, otherwise)

    def _vector(self, scalar: str) -> str:
        return scalar + (str(self.width) if self.width > 1 else "")

    def half(self) -> Dialect:
        return replace(self, width=self.width // 2)

    def number(self, value: float) -> str:
        return repr(float(value)) if self.double else f"{np.float32(value)!s}f"

    def splat(self, value: float) -> str:
        number = self.number(value)
        return f"({self.type}) ({number})" if self.width > 1 else number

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
            text = (
                f"({text} * {x} {'-' if coefficient < 0 else '+'} {self.number(abs(coefficient))})"
            )
        return text


def first_of(cases: Mapping[str, str], otherwise: str) -> str:
    """The first body whose preprocessor condition holds."""
    branches = "\n#elif ".join(f"{condition}\n{body}" for condition, body in cases.items())
    rest = f"\n#else\n{otherwise}" if otherwise else ""
    return f"#if {branches}{rest}\n#endif" if cases else otherwise


@cache
def _tables() -> dict[str, dict[str, Any]]:
    files = (file for file in resources.files(__package__).iterdir() if file.name.endswith(".json"))
    return {name: table for file in files for name, table in json.loads(file.read_text()).items()}


#: Writes a function's body, or None to leave this dialect to its fallback.
Writer = Callable[[Dialect, "Library"], str | None]


@dataclass(frozen=True)
class _Form:
    write: Writer
    arguments: list[str]
    #: Further results, which go through pointers.
    results: list[str]


#: A name has at most one form of each kind, and its own is asked first.
_OWN: dict[str, _Form] = {}
_FALLBACKS: dict[str, _Form] = {}


def _register(
    forms: dict[str, _Form], name: str, arguments: str = "x", also_returns: str = ""
) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        assert name not in forms, f"the math library has two of {name}"
        forms[name] = _Form(writer, arguments.split(), also_returns.split())
        return writer

    return register


#: Decorators that register the library's own form of a function, or the one for what that leaves.
function, fallback = partial(_register, _OWN), partial(_register, _FALLBACKS)


def vector_function(name: str, arguments: str = "x") -> Callable[[Writer], Writer]:
    """Register a writer that leaves single numbers to the fallback."""

    def register(writer: Writer) -> Writer:
        function(name, arguments)(lambda c, library: writer(c, library) if c.width > 1 else None)
        return writer

    return register


class Library:
    """Collects the definitions that one program needs, each before its users."""

    def __init__(self, language: str) -> None:
        self._constants = CUDA_CONSTANTS if language == "cuda" else {}
        self._definitions: dict[str, str] = {}

    def text(self, called: Iterable[str]) -> str:
        """The definitions of these functions, and of those that they call in turn."""
        needed, parts = set(called), list[str]()
        for symbol, definition in reversed(self._definitions.items()):
            if symbol in needed:
                needed.update(re.findall(r"\w+", definition))
                parts.insert(0, guarded(symbol, definition))
        constants = [text for name, text in self._constants.items() if name in needed]
        return "\n\n".join([*constants, *parts])

    def use(self, name: str, dialect: Dialect) -> str:
        """Define a function and return its name in C."""
        symbol = f"kg_{name}_{dialect.type}"
        if symbol in self._definitions:
            return symbol
        forms = (kind[name] for kind in (_OWN, _FALLBACKS) if name in kind)
        written = ((form, body) for form in forms if (body := form.write(dialect, self)))
        if (found := next(written, None)) is None:
            assert name.startswith((APPROXIMATE, ROUGH, QUICK)), f"the math library has no {name}"
            return self.use(name.partition("_")[2], dialect)
        form, body = found
        parameters = ", ".join(
            [
                *(f"{dialect.type} {argument}" for argument in form.arguments),
                *(f"{dialect.type} *{result}" for result in form.results),
            ]
        )
        prefix = (
            "static __device__ __forceinline__"
            if dialect.language == "cuda"
            else "static inline __attribute__((always_inline))"
        )
        self._definitions[symbol] = (
            f"{prefix} {dialect.type} {symbol}({parameters})\n{{\n{_indented(body)}\n}}"
        )
        return symbol


def guarded(name: str, definition: str) -> str:
    """A definition that a file may hold twice, as it does when two sources are pasted into it."""
    return f"#ifndef {name.upper()}\n#define {name.upper()}\n{definition}\n#endif"


def _indented(body: str) -> str:
    """Bodies are put together from pieces, whose own indentation is that of their Python."""
    depth, goes_on, lines = 1, False, []
    for line in filter(None, map(str.strip, body.splitlines())):
        depth -= line == "}"
        lines.append("  " * (depth + (goes_on and line != "{")) + line)
        depth += line == "{"
        goes_on = not (line.endswith((";", "{", "}")) or line.startswith(("#", "//")))
    return "\n".join(lines)
