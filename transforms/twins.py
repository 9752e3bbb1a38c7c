"""Reach a vector's lanes from a loop, through a twin array of scalars.

loopy can name a lane only by a constant, so it would write such a loop out. That takes it and the
compiler seconds for a kernel with many loads and stores.
"""

from typing import Any

import loopy as lp
import pymbolic.primitives as p

from kernelgen.transforms import nest

_C_TYPES = {"float32": "float", "float64": "double", "int32": "int", "int64": "long"}


def may_have_twin(temporary: Any) -> bool:
    return not temporary.shape and temporary.dtype.numpy_dtype.name in _C_TYPES


def twin_of(vector: Any, name: str) -> Any:
    """The twin of a temporary whose last axis holds the lanes."""
    lanes = vector.shape[-1]
    return lp.TemporaryVariable(
        name,
        vector.dtype,
        shape=(lanes,),
        order="C",
        address_space=lp.AddressSpace.PRIVATE,
        alignment=lanes * vector.dtype.itemsize,
    )


def to_twin(twin: Any, vector: str, repeat: str | None) -> nest.Instruction:
    return _copy(f"{_as_vector(twin)} = {_indexed(vector, repeat)};", twin.name, vector)


def from_twin(twin: Any, vector: str, repeat: str | None) -> nest.Instruction:
    return _copy(f"{_indexed(vector, repeat)} = {_as_vector(twin)};", vector, twin.name)


def _as_vector(twin: Any) -> str:
    # PoCL's vload and vstore are function calls.
    return f"*({_C_TYPES[twin.dtype.numpy_dtype.name]}{twin.shape[0]} *) {twin.name}"


def _indexed(vector: str, repeat: str | None) -> str:
    return f"{vector}[{repeat}]" if repeat else vector


def _copy(text: str, written: str, read: str) -> nest.Instruction:
    return lp.CInstruction(
        (), text, read_variables=frozenset({read}), assignees=(p.Variable(written),), id="new"
    )
