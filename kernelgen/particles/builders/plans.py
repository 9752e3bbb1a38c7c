"""The plans of particle sums. They read the arrays that `PairInputs` names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import ChunkAxis, Host, HostStep, Launch, Plan, Scratch, Slice
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.expansion import CLOSEST
from kernelgen.particles.builders.extremes import REDUCTIONS
from kernelgen.particles.builders.matrices import EntriesSpec, MatrixSpec
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.builders.totals import pair_weight
from kernelgen.transforms.device import LONGEST_AXIS

Spec = TypeVar("Spec", SumSpec, BoxSpec)

#: More right-hand sides than this would not fit in registers, so they take several passes.
SIDES_AT_ONCE = 16
#: Fewer sources are never worth cutting.
_FEW_SOURCES = 2**16
#: The entries of the matrix that a transposed product holds at once.
_ENTRIES_AT_ONCE = 2**22


def result_names(count: int) -> list[str]:
    return [f"result{k}" for k in range(count)]


def _target_axis(*arrays: str, most: int = 2**30) -> ChunkAxis:
    return ChunkAxis("n_targets", dict.fromkeys(arrays, 0), "first_target", most=most)


def sum_plan(spec: SumSpec, per_target: Sequence[str], per_source: Sequence[str]) -> Plan:
    """A reduction over all pairs. The names are those of the arrays with a row for each point."""
    plan = _sum_plan(spec, tuple(per_target), tuple(per_source))
    return Plan(plan.steps, axes=plan.axes)


@lru_cache(maxsize=256)
def _sum_plan(spec: SumSpec, per_target: Sequence[str], per_source: Sequence[str]) -> Plan:
    def one_pass(spec: SumSpec) -> Plan:
        written = result_names(len(spec.strengths)) + ["intruders"] * spec.counts_intruders
        axes = [_target_axis(*per_target, *written)]
        # Where even the fewest targets take too long.
        if merge := REDUCTIONS[spec.reduction].merge:
            strengths = [f"strengths{s.array}" for s in spec.strengths if s.array is not None]
            sources = ChunkAxis(
                "n_sources",
                dict.fromkeys([*per_source, *strengths], 0),
                indices=("first_target", "target_to_source"),
                least=_FEW_SOURCES,
                merged=tuple(written),
                merge=merge,
            )
            axes.append(sources)
        weight, has_results = pair_weight(spec.interaction, spec.strengths), bool(spec.strengths)
        launch = Launch(spec, ("n_targets",), ("n_sources",), weight, is_auxiliary=not has_results)
        return Plan([launch], axes=axes)

    targets = _target_axis(*per_target, *result_names(len(spec.strengths)))
    # A guard's own plan is cut by the targets.
    plan = _in_passes(spec, one_pass, [] if spec.counts_intruders else [targets])
    is_guarded = spec.counts_intruders and plan.steps
    return _guarded(plan, spec.real_dtype, targets, "target") if is_guarded else plan


def box_plan(spec: BoxSpec, is_auxiliary: bool = False) -> Plan:
    """A sum over the boxes that `geometry` has listed."""

    def one_pass(spec: BoxSpec) -> Plan:
        axis = ChunkAxis("n_boxes", {"boxes": 0}, edges="box_edges")
        return Plan([Launch(spec, ("n_targets",), is_auxiliary=is_auxiliary)], axes=[axis])

    return _in_passes(spec, one_pass, [])


def _in_passes(spec: Spec, one_pass: Callable[[Spec], Plan], axes: Sequence[ChunkAxis]) -> Plan:
    counts = [strengths.count for strengths in spec.strengths]
    if all(0 < count <= SIDES_AT_ONCE for count in counts):
        return one_pass(spec)
    passes = []
    for start in range(0, max(counts), SIDES_AT_ONCE):
        kept = [g for g, count in enumerate(counts) if count > start]
        views: dict[str, str | Slice] = {f"result{k}": f"result{g}" for k, g in enumerate(kept)}
        strengths = [spec.strengths[g] for g in kept]
        read_whole = {given.array for given in strengths if given.count <= SIDES_AT_ONCE}
        for k, (g, given) in enumerate(zip(kept, strengths, strict=True)):
            if given.count > SIDES_AT_ONCE and given.array is not None:
                stop = min(start + SIDES_AT_ONCE, given.count)
                number = given.array + len(counts) * (given.array in read_whole)
                views[f"result{k}"] = Slice(f"result{g}", -1, start, stop)
                views[f"strengths{number}"] = Slice(f"strengths{given.array}", -1, start, stop)
                strengths[k] = replace(given, array=number, count=stop - start)
        kernels = tuple(spec.interaction.kernels[g] for g in kept)
        interaction = replace(spec.interaction, kernels=kernels)
        some = replace(spec, strengths=tuple(strengths), interaction=interaction)
        passes.append(replace(one_pass(some), views=views))
    return Plan(passes, axes=axes)


def matrix_plan(spec: MatrixSpec, per_target: Sequence[str]) -> Plan:
    axis = _target_axis(
        *per_target, *result_names(len(spec.interaction.kernels)), most=LONGEST_AXIS
    )
    launch = Launch(spec, ("n_targets", "n_sources"), weight=spec.interaction.weight)
    return Plan([launch], axes=[axis])


def entries_plan(spec: EntriesSpec) -> Plan:
    cut = dict.fromkeys(["rows", "columns", *result_names(len(spec.interaction.kernels))], 0)
    axis = ChunkAxis("n_entries", cut, first="first_entry")
    launch = Launch(spec, ("n_entries",), weight=spec.interaction.weight)
    if not spec.counts_intruders:
        return Plan([launch], axes=[axis])
    counting = Plan([launch], axes=[replace(axis, arrays=cut | {"intruders": 0})])
    return _guarded(counting, spec.real_dtype, axis, "entry")


def transposed_plan(spec: MatrixSpec, per_target: Sequence[str], width: int) -> Plan:
    """product = the matrix's transpose times vectors, by blocks of rows of so many columns."""
    height = len(spec.interaction.kernels[0])
    dtype = number_type(spec.real_dtype, spec.interaction.is_complex[0])
    axis = ChunkAxis(
        "n_targets",
        dict.fromkeys([*per_target, "vectors"], 0),
        first="first_target",
        most=max(_ENTRIES_AT_ONCE // max(height * width, 1), 1),
        merged=("product",),
    )
    block = Scratch({"result0": (("n_targets", height, width), dtype)})
    multiply = HostStep("multiplies by the block's transpose", _multiply_block)
    return Plan([block, matrix_plan(spec, per_target), multiply], axes=[axis])


def _multiply_block(host: Host) -> None:
    block, vectors = host.fetch("result0"), host.fetch("vectors")
    host.write("product", block.reshape(len(vectors), block.shape[-1]).T @ vectors)


def _guarded(plan: Plan, real_dtype: np.dtype, axis: ChunkAxis, what: str) -> Plan:
    """The plan, which counts the sources inside each expansion's disc, and a check of those."""
    counts = Scratch({"intruders": ((axis.count,), real_dtype)})
    check = HostStep("checks that all intruders are 0", partial(_refuse_intruders, what))
    return Plan([counts, plan, check], axes=[axis])


def _refuse_intruders(what: str, host: Host) -> None:
    (crowded,) = np.nonzero(host.fetch("intruders") > 0)
    if crowded.size:
        first = crowded[0] + host.scalars[f"first_{what}"]
        raise InputError(
            f"the expansion diverges for {what} {first} and {crowded.size - 1} more: a "
            f"source is inside its disc, closer to the centre than {CLOSEST} of the target's "
            "distance. Move the centres nearer to their targets, or refine the boundary"
        )
