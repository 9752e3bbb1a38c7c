"""Reach a vector's lanes from a loop, through an array of scalars.

loopy can name a lane only by a constant, so it would write such a loop out. That takes it and the
compiler seconds for a kernel with many loads and stores.
"""

from collections.abc import Collection, Mapping, Sequence

import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms.loopy_compat import IdentityMapper

_C_TYPES = {"float32": "float", "float64": "double", "int32": "int", "int64": "long"}


def may_have_buffer(temporary: lp.TemporaryVariable) -> bool:
    return not temporary.shape and temporary.dtype.numpy_dtype.name in _C_TYPES


def lane_buffer(vector: lp.TemporaryVariable, name: str) -> lp.TemporaryVariable:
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


def through_buffers(
    body: Sequence[lp.InstructionBase],
    buffers: Mapping[str, lp.TemporaryVariable],
    inputs: Collection[str],
    outputs: Collection[str],
    outside: lp.InstructionBase,
) -> list[lp.InstructionBase]:
    """Let a loop over lanes use `buffers` in the place of the vectors that name them.

    for lane:  v[lane] = a[u[lane]]    ->    u_lanes = u
                                             for lane:  v_lanes[lane] = a[u_lanes[lane]]
                                             v = v_lanes

    `inputs` are copied in and `outputs` out, in the loops and conditions of `outside`.
    """
    mapper = _ToBuffers(buffers)
    body = [insn.with_transformed_expressions(mapper) for insn in body]

    def copy(name: str, is_input: bool) -> lp.InstructionBase:
        buffer = buffers[name]
        # PoCL's vload and vstore are function calls.
        whole = f"*({_C_TYPES[buffer.dtype.numpy_dtype.name]}{buffer.shape[0]} *) {buffer.name}"
        vector = str(mapper.vectors[name])
        return lp.CInstruction(
            (),
            f"{whole} = {vector};" if is_input else f"{vector} = {whole};",
            read_variables=frozenset({name if is_input else buffer.name}),
            assignees=(p.Variable(buffer.name if is_input else name),),
            id="new",
            within_inames=outside.within_inames,
            predicates=outside.predicates,
        )

    return [
        *(copy(name, True) for name in buffers if name in inputs),
        *body,
        *(copy(name, False) for name in buffers if name in outputs),
    ]


class _ToBuffers(IdentityMapper):
    def __init__(self, buffers: Mapping[str, lp.TemporaryVariable]) -> None:
        super().__init__()
        self.buffers = buffers
        #: The whole vector that each buffer has replaced.
        self.vectors: dict[str, Expression] = {}

    def map_subscript(self, expr: p.Subscript) -> Expression:
        name = expr.aggregate.name
        if name not in self.buffers:
            return super().map_subscript(expr)
        *repeat, lane = expr.index_tuple
        self.vectors[name] = expr.aggregate[repeat[0]] if repeat else expr.aggregate
        return p.Variable(self.buffers[name].name)[(lane,)]
