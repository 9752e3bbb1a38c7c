"""Small arrays of the caller's, checked on the host."""

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.workspace import to_host


def finite(value: object, name: str) -> np.ndarray:
    """A read-only float64 copy."""
    array = to_host(value, name)
    if array.dtype.kind == "c" or not np.isfinite(array).all():
        raise InputError(f"{name} must be real and finite")
    copy: np.ndarray = np.array(array, float)
    copy.flags.writeable = False
    return copy


def number(value: object, name: str, may_be_zero: bool = False) -> float:
    array = finite(value, name)
    if array.ndim or array < 0 or (array == 0 and not may_be_zero):
        kind = "number that is not negative" if may_be_zero else "positive number"
        raise InputError(f"{name} must be one {kind}, not {value!r}")
    return float(array)
