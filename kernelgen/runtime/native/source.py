"""From OpenCL kernels to functions that `threads.c` can call.

__kernel void f(int n, ...)         static void f(struct kg_item *kg_at, int n, ...)
{                                   {
  __local float tile[8];      ->      float *tile = kg_at->shared->tile;
  ...                                 ...
}                                   }
                                    void kg_entry_0(arguments, item, count) { ... f(...) ... }
"""

import re

import numpy as np

from kernelgen.errors import DeviceError
from kernelgen.runtime.code import Argument, Code, Stage
from kernelgen.runtime.native import builtins

_KERNEL = re.compile(r"__kernel void (?:__attribute__ \(\(.*?\)\)\) )?(\w+)\(")
_LOCAL = re.compile(r"^ *__local ([\w ]+) (\w+)(\[[^;]*);", re.MULTILINE)

_WORK_ITEMS = """
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable
struct kg_item { long group[3], thread[3]; void *shared; void (*wait)(struct kg_item *); };
union kg_word { long integer; double real; __global void *array; };
#define get_group_id(axis) kg_at->group[axis]
#define get_local_id(axis) kg_at->thread[axis]
#define barrier(fences) kg_at->wait(kg_at)
"""

# The barrier returns once every other work-item of the group has reached it.
_ONE_ITEM = """
void kg_entry_{index}(const union kg_word *words, struct kg_item *item, long count)
{{
  {function}(item{arguments});
}}
"""

_WHOLE_GROUPS = """
void kg_entry_{index}(const union kg_word *__restrict__ words, struct kg_item *first, long count)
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
    preamble, *rest = _KERNEL.split(code.source)
    bodies = dict(zip(rest[::2], rest[1::2], strict=True))
    parts = [builtins.declarations(code.source), _WORK_ITEMS, preamble]
    for index, stage in enumerate(code.stages):
        if stage.function not in bodies:
            raise DeviceError(f"the code has no kernel {stage.function}")
        parts.append(_stage(index, stage, bodies[stage.function]))
    return "\n".join(parts)


def _stage(index: int, stage: Stage, body: str) -> str:
    has_barriers = bool(re.search(r"\bbarrier\(", body))
    shared = f"struct kg_shared_{index}"
    members = "".join(f"{kind} {name}{rest}; " for kind, name, rest in _LOCAL.findall(body))
    if has_barriers:
        body = _LOCAL.sub(rf"  \1 *\2 = (({shared} *) kg_at->shared)->\2;", body)
    else:
        # With no barrier, no work-item may read what another has written.
        body = _LOCAL.sub(r"  \1 \2\3;", body)
    if re.search(r"\b__local\b[^*;]*;", body):
        raise DeviceError(f"{stage.function} has a local variable that is not an array")
    # What is left of it is in casts.
    body = re.sub(r"\b__local\b", "", body)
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
    # With `restrict` the compiler would assume that no other work-item writes to the arrays.
    if has_barriers:
        body = body.replace("__restrict__ ", "")
    return (
        f"{shared} {{ {members}char end; }};\n"
        f"__constant long kg_needs_{index}[] = {{{int(has_barriers)}, sizeof({shared})}};\n"
        f"static inline __attribute__((always_inline)) void {function}"
        f"(struct kg_item *kg_at{', ' * bool(arguments)}{body}\n{entry}"
    )
