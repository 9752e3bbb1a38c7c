"""Read an array with a vector for each point, after any batch axes."""

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.ir.plan import Shape, Source
from kernelgen.runtime import arrays
from kernelgen.runtime.backend import ArrayLike

MOST_BATCH_AXES = 8


def read_vectors(
    call: CallArrays, value: ArrayLike, name: str, width: int, rank: int = 0
) -> Source:
    """An (n, width) array, a tuple of `width` columns, or for a width of 1 an (n,) array.

    An array may have up to `rank` batch axes first.
    """
    is_boxed = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == object
    if is_boxed or (isinstance(value, tuple) and value and all(map(arrays.is_array, value))):
        columns = tuple(call.array(column, name) for column in value)
        shapes = [column.shape for column in columns]
        if len(columns) != width or len(set(shapes)) > 1 or len(shapes[0]) != 1:
            raise InputError(
                f"{name} is a tuple of arrays with shapes {shapes}; expected {width} "
                "one-dimensional arrays of one length, one for each axis"
            )
        return columns
    if isinstance(value, (list, tuple)) and not value:
        return np.zeros((0, width))
    array = call.array(value, name)
    if width == 1 and 1 <= array.ndim <= rank + 1:
        return array
    if not 2 <= array.ndim <= rank + 2 or array.shape[-1] != width:
        raise wrong_width(name, array.shape, width, rank)
    return array


def wrong_width(name: str, shape: Shape, width: int, rank: int) -> InputError:
    if len(shape) > 2:
        hint = (
            ", after any batch axes"
            if rank
            else ". Only the points of P2P and NearField bring batch axes"
        )
    elif shape[:1] == (width,):
        whole = f"; for one row per axis pass the transpose, {name}.T"
        hint = whole if shape[1:] else f"; for one point pass [{name}]"
    else:
        hint = ""
    return InputError(f"{name} has shape {shape}, and must have shape (n, {width}){hint}")
