"""The two precisions, and their complex types."""

import numpy as np

SINGLE: np.dtype = np.dtype(np.float32)
DOUBLE: np.dtype = np.dtype(np.float64)
_COMPLEX: dict[np.dtype, np.dtype] = {
    SINGLE: np.dtype(np.complex64),
    DOUBLE: np.dtype(np.complex128),
}


def number_type(real_dtype: np.dtype, is_complex: bool) -> np.dtype:
    return _COMPLEX[real_dtype] if is_complex else real_dtype
