"""A formula's run-time parameters as a kernel's arguments."""

import re
from collections.abc import Mapping, Sequence, Set

import sympy as sp

from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.value import Value

#: Names that no keyword, type or macro has in C, OpenCL or CUDA.
_SAFE = re.compile(
    r"(?!(if|do|or)$)([A-Za-z][a-z]?|alpha|beta|gamma|delta|eps|epsilon|eta|theta|kappa|lambda|rho"
    r"|sigma|tau|phi|chi|psi|omega)[0-9]{0,4}"
)


def value_name(name: str, index: str) -> str:
    """What the code calls a user's value: `vj` stays, and `mass` becomes `mass_j` for index j."""
    if _SAFE.fullmatch(name):
        return name
    return f"{name if re.fullmatch('[A-Za-z](_?[A-Za-z0-9]){0,23}', name) else 'data'}_{index}"


def code_name(kind: str, position: int, name: str) -> str:
    """A C name that hints at a user's name. No text of the user's can clash or be code."""
    return f"{kind}{position}_{re.sub('[^A-Za-z0-9]', '', name)[:24]}"


def declare(
    writer: KernelWriter,
    names: Sequence[str],
    complex_names: Set[str],
) -> dict[sp.Symbol, Value]:
    values = {}
    for k, name in enumerate(names):
        value = writer.number(code_name("p", k, name), name in complex_names)
        values[sp.Symbol(name)] = value.named(name) if _SAFE.fullmatch(name) else value
    return values


def scalars(values: Mapping[str, float | complex]) -> dict[str, float]:
    """The kernel arguments for the parameters that `declare` got in the same order."""
    result = {}
    for k, (name, value) in enumerate(values.items()):
        stem = code_name("p", k, name)
        if isinstance(value, complex):
            result[f"{stem}_re"], result[f"{stem}_im"] = value.real, value.imag
        else:
            result[stem] = value
    return result


def meanings_of(names: Sequence[str]) -> dict[str, str]:
    """What each argument that `declare` may have made stands for."""
    parts = {"": "the parameter", "_re": "the real part of", "_im": "the imaginary part of"}
    return {
        code_name("p", k, name) + suffix: f"{words} {name}"
        for k, name in enumerate(names)
        for suffix, words in parts.items()
    }
