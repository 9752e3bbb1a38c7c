"""From the parts of OpenCL kernels to functions that `threads.c` can call.

__kernel void f(int n, ...)         static void f(struct kg_item *kg_at, int n, ...)
{                                   {
  __local float tile[8];      ->      float *tile = kg_at->shared->tile;
  ...                                 ...
}                                   }
                                    void kg_entry_0(arguments, item, count) { ... f(...) ... }
"""

import numpy as np

from kernelgen.runtime.code import Argument, Code, Stage
from kernelgen.runtime.native import builtins

_WORK_ITEMS = """
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable
struct kg_item { long group[3], thread[3]; void *shared; void (*wait)(struct kg_item *); };
union kg_word { long integer; double real; __global void *array; };
#define get_group_id(axis) kg_at->group[axis]
#define get_local_id(axis) kg_at->thread[axis]
#define barrier(fences) kg_at->wait(kg_at)
#define __local
"""

_FUNCTION = """
struct kg_shared_{index} {{ {members} char end; }};
__constant long kg_needs_{index}[] = {{{has_barriers:d}, sizeof(struct kg_shared_{index})}};
#undef __restrict__
#define __restrict__ {restrict}
static inline __attribute__((always_inline)) void {function}({parameters})
{{
{local_arrays}
{body}
}}
"""

# The barrier returns once every other work-item of the group has reached it.
_ONE_ITEM = """
void kg_entry_{index}(const union kg_word *words, struct kg_item *item, long count)
{{
  {function}(item{arguments});
}}
"""

_WHOLE_GROUPS = """
void kg_entry_{index}(const union kg_word *__restrict words, struct kg_item *first, long count)
{{
  struct kg_item item = *first;
  #pragma nounroll
  for (; count--; ++item.group[0])
    for (int z = 0; z < {z}; ++z)
      for (int y = 0; y < {y}; ++y)
        for (int x = 0; x < {x}; ++x)
        {{
          item.thread[0] = x, item.thread[1] = y, item.thread[2] = z;
          {function}(&item{arguments});
        }}
}}
"""


def threads_of(stage: Stage) -> list[int]:
    return [*stage.threads, 1, 1][:3]


def word_format(argument: Argument) -> str:
    """How `struct` packs an argument. Each takes eight bytes."""
    kind = "u" if argument.is_array else np.dtype(argument.dtype).kind
    return {"f": "d", "u": "Q"}.get(kind, "q")


def translate(code: Code) -> str:
    """The text for clang. It exports each stage's entry, and what that needs of its threads."""
    stages = [_stage(index, stage) for index, stage in enumerate(code.stages)]
    declarations = builtins.declarations("\n".join([code.preamble, *stages]))
    return "\n".join([declarations, _WORK_ITEMS, code.preamble, *stages])


def _stage(index: int, stage: Stage) -> str:
    definition = stage.definition
    has_barriers, arrays = definition.has_barriers, definition.local_arrays
    shared = f"((struct kg_shared_{index} *) kg_at->shared)"
    pointers = (f"__auto_type {name} = {shared}->{name};" for name in arrays)
    fields = {"d": "real", "q": "integer", "Q": "integer"}
    arguments = "".join(
        f", words[{k}].{'array' if argument.is_array else fields[word_format(argument)]}"
        for k, argument in enumerate(stage.arguments)
    )
    x, y, z = threads_of(stage)
    function = f"kg_stage_{index}"
    entry = (_ONE_ITEM if has_barriers else _WHOLE_GROUPS).format(
        index=index, function=function, arguments=arguments, x=x, y=y, z=z
    )
    return (
        _FUNCTION.format(
            index=index,
            function=function,
            has_barriers=has_barriers,
            members=" ".join(arrays.values()),
            # With it the compiler would assume that no other work-item writes to the arrays.
            restrict="" if has_barriers else "__restrict",
            parameters=", ".join(["struct kg_item *kg_at", *definition.parameters]),
            # With no barrier, no work-item may read what another has written.
            local_arrays="\n".join(pointers if has_barriers else arrays.values()),
            body=definition.body,
        )
        + entry
    )
