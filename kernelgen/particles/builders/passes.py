"""Take more right-hand sides than one kernel can in several passes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from kernelgen.ir.plan import ChunkAxis, Plan, Slice
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.sums import SumSpec

Spec = TypeVar("Spec", bound=SumSpec | BoxSpec)

#: More right-hand sides than this would not fit in registers.
SIDES_AT_ONCE = 16


def of_kernels(spec: Spec, kept: Sequence[int]) -> Spec:
    kernels = tuple(spec.interaction.kernels[g] for g in kept)
    strengths = tuple(spec.strengths[g] for g in kept)
    return replace(
        spec, strengths=strengths, interaction=replace(spec.interaction, kernels=kernels)
    )


def in_passes(
    spec: Spec,
    one_pass: Callable[[Spec], Plan],
    axes: Sequence[ChunkAxis],
    limits: Sequence[int] | None = None,
) -> Plan:
    """`limits` has the right-hand sides that each kernel takes at once."""
    counts = [strengths.count for strengths in spec.strengths]
    limits = limits or [SIDES_AT_ONCE] * len(counts)
    turns = [-(-count // limit) for count, limit in zip(counts, limits, strict=True)]
    if all(n == 1 for n in turns):
        return one_pass(spec)
    passes = []
    for turn in range(max(turns)):
        kept = [g for g, n in enumerate(turns) if n > turn]
        views: dict[str, str | Slice] = {f"result{k}": f"result{g}" for k, g in enumerate(kept)}
        some = of_kernels(spec, kept)
        strengths, aliases = list(some.strengths), {}
        read_whole = {spec.strengths[g].array for g in kept if turns[g] == 1}
        for k, (g, given) in enumerate(zip(kept, some.strengths, strict=True)):
            if turns[g] > 1 and given.array is not None:
                start, stop = turn * limits[g], min((turn + 1) * limits[g], given.count)
                # Another kernel may read other sides of the same array.
                copy = 2 if limits[g] != SIDES_AT_ONCE else given.array in read_whole
                number = given.array + len(counts) * copy
                aliases[f"strengths{number}"] = whole = f"strengths{given.array}"
                views[f"result{k}"] = Slice(f"result{g}", -1, start, stop)
                views[f"strengths{number}"] = Slice(whole, -1, start, stop)
                strengths[k] = replace(given, array=number, count=stop - start)
        some = replace(some, strengths=tuple(strengths))
        some = cast(Spec, some.with_aliases(aliases))
        passes.append(replace(one_pass(some), views=views))
    return Plan(passes, axes=axes)
