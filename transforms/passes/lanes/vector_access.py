"""Load or store all of a vector's lanes at once, where they lie side by side in an array.

loopy does that only for an array with a `vec` axis, whose rows must then be whole, aligned vectors.
"""

from collections.abc import Callable, Collection, Set

import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from kernelgen.transforms import nest
from kernelgen.transforms.analysis.accesses import name_of, nominal, stride_along, strides_of
from kernelgen.transforms.device import CACHE_LINE_BYTES

_C_TYPES = {"float32": "float", "float64": "double"}
#: A larger output will have left the cache before anything reads it.
_CACHE_BYTES = 2**25
#: A store past the cache must be aligned to its own size, and arrays may be to no more than this.
_PIECE_BYTES = 16
#: A processor's own prefetcher does not follow a loop from one row to the next.
_ROWS_AHEAD = 2

# PoCL's vload and vstore are function calls. As elsewhere, lanes past the end load the last entry.
_DEFINITION = """
#ifndef KG_LOAD_{upper}
#define KG_LOAD_{upper}
typedef {vector} kg_unaligned_{vector} __attribute__((__aligned__({size})));

static inline __attribute__((always_inline))
{vector} kg_load_{vector}(__global {real} const *from, int step, int left, int ahead)
{{
  #if defined(__clang__) && defined(__SSE2__)
  if (ahead)
  {{
    {prefetches}
  }}
  #endif
  if (__builtin_expect(left >= {lanes}, 1))
  {{
    {vector} first = *(__global kg_unaligned_{vector} const *) from;
    if (step == 1)
      return first;
    {vector} last = *(__global kg_unaligned_{vector} const *) (from + {lanes} - 1);
    return ({vector}) (first.even, last.odd);
  }}
  {vector} v = from[step * (left - 1)];
  {loads}
  return v;
}}

static inline __attribute__((always_inline))
void kg_store_{vector}(__global {real} *to, int left, int streams, {vector} v)
{{
  #if defined(__clang__) && defined(__SSE2__)
  if (streams && left >= {lanes} && !((size_t) to % {piece_bytes}))
  {{
    {pieces}
    return;
  }}
  #endif
  if (__builtin_expect(left >= {lanes}, 1))
  {{
    *(__global kg_unaligned_{vector} *) to = v;
    return;
  }}
  {stores}
}}
#endif"""


def _sides(kernel: lp.LoopKernel, insn: lp.InstructionBase) -> tuple[Expression, Expression]:
    """The entry of an argument, if the instruction moves one, and then the other side."""
    is_store = name_of(insn.assignee) in kernel.arg_dict
    return (insn.assignee, insn.expression) if is_store else (insn.expression, insn.assignee)


def is_contiguous(
    kernel: lp.LoopKernel,
    insn: lp.InstructionBase,
    loop: str,
    varying: Set[str],
    vectors: Set[str],
) -> bool:
    """Whether it copies between one of `vectors` and neighbouring entries, with no conversion.

    With no other loop around it, a load may also take every second entry. Left to the compiler,
    that becomes a slow gather on Intel's processors.
    """
    if not isinstance(insn, lp.Assignment):
        return False
    entry, value = _sides(kernel, insn)
    if not (isinstance(entry, p.Subscript) and isinstance(value, p.Variable)):
        return False
    array = kernel.arg_dict.get(name_of(entry))
    may_skip = entry is insn.expression and insn.within_inames == {loop}
    return (
        array is not None
        and value.name in vectors
        and array.dtype == kernel.temporary_variables[value.name].dtype
        and array.dtype.numpy_dtype.name in _C_TYPES
        and (array.offset, array.address_space) == (0, lp.AddressSpace.GLOBAL)
        and None not in strides_of(array, len(entry.index_tuple))
        and varying.isdisjoint(nest.get_dependencies(entry.index))
        and {loop, *varying}.isdisjoint(nest.get_dependencies(tuple(insn.predicates)))
        and stride_along(kernel, entry, loop) in ((1, 2) if may_skip else (1,))
    )


def row_stride(
    kernel: lp.LoopKernel, entry: p.Subscript, loops: Collection[str]
) -> Expression | None:
    """The least stride along these loops, if even that goes to another row of the array."""
    strides = [stride_along(kernel, entry, loop) or 0 for loop in sorted(loops)]
    least = min(strides, key=lambda stride: abs(nominal(stride)), default=0)
    return least if abs(nominal(least)) > CACHE_LINE_BYTES else None


def streamed_outputs(kernel: lp.LoopKernel) -> list[str]:
    """Those whose stores may go past the cache, and so need not fetch the lines that they fill.

    A processor collects only a few such lines at once.
    """
    stores = [
        n for i in kernel.instructions for n in i.assignee_var_names() if n in kernel.arg_dict
    ]
    read = {name for insn in kernel.instructions for name in insn.read_dependency_names()}
    shapes = {name: kernel.arg_dict[name].shape for name in stores if len(stores) <= 2}
    return [
        name for name, shape in shapes.items() if shape and None not in shape and name not in read
    ]


def as_one_access(
    kernel: lp.LoopKernel,
    insn: lp.InstructionBase,
    lane: str,
    left: Expression | None,
    sequential: Collection[str],
    streamed: Collection[str],
    fresh: Callable[[str], str],
) -> tuple[lp.InstructionBase, tuple[str, str]]:
    """Also returns the preamble that it needs.

    `left` counts the entries from its first lane on, or is None where all lanes have one.

    for lane:  t[lane] = a[i + lane]   ->   t = kg_load_float8(a + i, 1, n - i)
    """
    entry, value = _sides(kernel, insn)
    array = kernel.arg_dict[name_of(entry)]
    first = nest.substituted(entry, {lane: 0})
    strides = strides_of(array, len(first.index_tuple))
    offset = p.flattened_sum(map(p.flattened_product, zip(strides, first.index_tuple, strict=True)))
    real = _C_TYPES[array.dtype.numpy_dtype.name]
    lanes = nest.lanes_of(kernel.temporary_variables[name_of(value)])
    vector, at = f"{real}{lanes}", fresh("at")
    *repeat, _ = value.index_tuple
    held = value.aggregate[repeat[0]] if repeat else value.aggregate
    # In a sum, since loopy would not declare a bare variable under its new name.
    integers, rest = [(at, p.Sum((offset,)))], str(lanes)
    if left is not None:
        integers.append((rest := fresh("left"), left))
    if entry is insn.assignee:
        streams = "0"
        if array.name in streamed and lanes * array.dtype.itemsize >= _PIECE_BYTES:
            entries = p.Product(array.shape)
            is_large = p.Comparison(entries, ">", _CACHE_BYTES // array.dtype.itemsize)
            integers.append((streams := fresh("streams"), is_large))
        code = f"kg_store_{vector}({array.name} + {at}, {rest}, {streams}, {held});"
        guards = set() if left is None else {p.Comparison(left, ">", 0)}
        source, target = name_of(value), first
    else:
        step, ahead = stride_along(kernel, entry, lane), "0"
        if row := row_stride(kernel, first, sequential):
            integers.append((ahead := fresh("ahead"), p.Product((_ROWS_AHEAD, row))))
        code = f"{held} = kg_load_{vector}({array.name} + {at}, {step}, {rest}, {ahead});"
        source, target, guards = array.name, value.aggregate, set()
    access = lp.CInstruction(
        integers,
        code,
        read_variables=frozenset({source}),
        assignees=(target,),
        id="new",
        within_inames=insn.within_inames - {lane},
        predicates=insn.predicates | guards,
    )
    return access, (f"48_{vector}", _definition(real, array.dtype.itemsize, lanes))


def _definition(real: str, size: int, lanes: int) -> str:
    each = _PIECE_BYTES // size
    pieces = (
        "".join(f"{k:x}" for k in range(n * each, (n + 1) * each)) for n in range(lanes // each)
    )
    return _DEFINITION.format(
        real=real,
        size=size,
        lanes=lanes,
        vector=f"{real}{lanes}",
        upper=f"{real}{lanes}".upper(),
        piece_bytes=_PIECE_BYTES,
        pieces="\n    ".join(
            f"__builtin_nontemporal_store(v.s{piece}, (__global {real}{each} *) to + {n});"
            for n, piece in enumerate(pieces)
        ),
        prefetches="\n    ".join(
            f"__builtin_prefetch((char const *) (size_t) (from + ahead) + {start});"
            for start in range(0, lanes * size, CACHE_LINE_BYTES)
        ),
        loads="\n  ".join(
            f"if (left > {k + 1}) v.s{k:x} = from[step * {k}];" for k in range(lanes - 2)
        ),
        stores="\n  ".join(f"if (left > {k}) to[{k}] = v.s{k:x};" for k in range(lanes - 1)),
    )
