"""Reach a vector's lanes from a loop, through a buffer array of scalars.

loopy can name a lane only by a constant, so it would write such a loop out. That takes it and the
compiler seconds for a kernel with many loads and stores.
"""

from typing import Any

import loopy as lp
import pymbolic.primitives as p

_C_TYPES = {"float32": "float", "float64": "double", "int32": "int", "int64": "long"}


def may_have_buffer(temporary: Any) -> bool:
    return not temporary.shape and temporary.dtype.numpy_dtype.name in _C_TYPES


def lane_buffer(vector: Any, name: str) -> Any:
    """The buffer of a temporary whose last axis holds the lanes."""
    lanes = vector.shape[-1]
    return lp.TemporaryVariable(
        name,
        vector.dtype,
        shape=(lanes,),
        order="C",
        address_space=lp.AddressSpace.PRIVATE,
        alignment=lanes * vector.dtype.itemsize,
    )


def to_buffer(buffer: Any, vector: str, repeat: str | None) -> lp.InstructionBase:
    return _copy(f"{_as_vector(buffer)} = {_indexed(vector, repeat)};", buffer.name, vector)


def from_buffer(buffer: Any, vector: str, repeat: str | None) -> lp.InstructionBase:
    return _copy(f"{_indexed(vector, repeat)} = {_as_vector(buffer)};", vector, buffer.name)


def _as_vector(buffer: Any) -> str:
    # PoCL's vload and vstore are function calls.
    return f"*({_C_TYPES[buffer.dtype.numpy_dtype.name]}{buffer.shape[0]} *) {buffer.name}"


def _indexed(vector: str, repeat: str | None) -> str:
    return f"{vector}[{repeat}]" if repeat else vector


def _copy(text: str, written: str, read: str) -> lp.InstructionBase:
    return lp.CInstruction(
        (), text, read_variables=frozenset({read}), assignees=(p.Variable(written),), id="new"
    )
