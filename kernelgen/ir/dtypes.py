"""The two precisions, and their complex types."""

import numpy as np

SINGLE: np.dtype = np.dtype(np.float32)
DOUBLE: np.dtype = np.dtype(np.float64)
EPSILON = float(np.finfo(DOUBLE).eps)
_COMPLEX: dict[np.dtype, np.dtype] = {
    SINGLE: np.dtype(np.complex64),
    DOUBLE: np.dtype(np.complex128),
}


def number_type(real_dtype: np.dtype, is_complex: bool) -> np.dtype:
    return _COMPLEX[real_dtype] if is_complex else real_dtype


def epsilon_of(dtype: np.dtype) -> float:
    """The relative rounding in numbers of this type, once they are float64."""
    return max(float(np.finfo(dtype).eps) if dtype.kind in "fc" else 0, EPSILON)
