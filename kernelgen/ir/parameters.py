"""A formula's run-time parameters as a kernel's arguments."""

import re
from collections.abc import Mapping, Sequence, Set

import sympy as sp

from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.value import Value


def code_name(kind: str, position: int, name: str) -> str:
    """A C name that hints at a user's name. No text of the user's can clash or be code."""
    return f"{kind}{position}_{re.sub('[^A-Za-z0-9]', '', name)[:24]}"


def declare(
    writer: KernelWriter,
    names: Sequence[str],
    complex_names: Set[str],
) -> dict[sp.Symbol, Value]:
    return {
        sp.Symbol(name): writer.number(code_name("p", k, name), name in complex_names)
        for k, name in enumerate(names)
    }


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
