"""Check the numbers and parameters of a call."""

import difflib
import numbers
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import sympy as sp

from kernelgen.errors import InputError, MissingParameterError
from kernelgen.execution.workspace import to_host
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike

_CONSTANTS = {
    **dict.fromkeys("ij", "For the imaginary unit write I"),
    **dict.fromkeys("eE", "For Euler's number write exp(1), and exp(x) for its powers"),
    **dict.fromkeys(("Pi", "PI"), "For the constant write pi"),
    **dict.fromkeys(("inf", "Inf", "infinity"), "For infinity write oo"),
}


def gather(
    expected: Sequence[str],
    keywords: Mapping[str, Any],
    parameters: Mapping[Any, Any] | None,
    mistaken: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Merge a call's keywords with its `parameters=`, which must give exactly `expected`.

    `mistaken` has a hint for each name that was more likely meant as something else.
    """
    values = dict(keywords)
    if parameters is None and values.keys() == set(expected):
        return values
    if not isinstance(parameters, Mapping | None):
        raise InputError(f"parameters must be a dict, not {type(parameters).__name__}")
    for key, value in (parameters or {}).items():
        if str(key) in values:
            raise InputError(f"{key} is given twice, by keyword and in parameters=")
        values[str(key)] = value
    if values.keys() == set(expected):
        return values
    # Python's parser, and so a formula's, takes the micro sign for a Greek mu, and the like.
    spellings = {unicodedata.normalize("NFKC", name): name for name in expected}
    for name in values.keys() - set(expected):
        spelled = spellings.get(unicodedata.normalize("NFKC", name))
        if spelled and spelled not in values:
            values[spelled] = values.pop(name)
    if values.keys() == set(expected):
        return values
    for name in sorted(values.keys() - set(expected)):
        close = difflib.get_close_matches(name, expected, n=1)
        hint = (
            f"{name}= is an option of the constructor"
            if name in ("device", "dtype", "schedule")
            else f"did you mean {close[0]}?"
            if close
            else f"the formula has {', '.join(expected) or 'none'}"
        )
        raise InputError(f"unknown parameter {name}; {hint}")
    missing = [name for name in expected if name not in values]
    meant = {**_CONSTANTS, **(mistaken or {})}
    raise MissingParameterError(missing, [*dict.fromkeys(meant[n] for n in missing if n in meant)])


def as_number(value: ArrayLike, name: str) -> float | complex:
    if type(value) is float:
        return value
    if arrays.is_array(value) and tuple(value.shape) in ((), (1,)):
        value = to_host(value, name).item()
    elif isinstance(value, list | tuple) and len(value) == 1:
        (value,) = value
    if isinstance(value, sp.Expr) and value.is_number:
        value = complex(value) if complex(value).imag else complex(value).real
    if not isinstance(value, numbers.Complex):
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        raise InputError(f"{name} must be one number, not {type(value).__name__}{shape}")
    try:
        return float(value) if isinstance(value, numbers.Real) else complex(value)
    except OverflowError:
        raise InputError(f"{name} is too large for float64") from None


def as_integer(value: ArrayLike, name: str) -> int | None:
    """A parameter with all its digits, if it was given as an integer."""
    if arrays.is_array(value) and "int" in str(value.dtype):
        value = to_host(value, name).item()
    return int(value) if isinstance(value, numbers.Integral) else None


def as_count(value: object, name: str, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be an integer, not {value!r}")
    if not lowest <= int(value) <= highest:
        raise InputError(f"{name} must be from {lowest} to {highest}, not {value}")
    return int(value)
