"""The plans of particle sums. They read the arrays that `PairInputs` names."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import ChunkAxis, Host, HostStep, Launch, Plan, Scratch
from kernelgen.particles.builders import chunks
from kernelgen.particles.builders.boxes import BoxSpec
from kernelgen.particles.builders.chunks import Layout, Work
from kernelgen.particles.builders.expansion import CLOSEST
from kernelgen.particles.builders.long import blocks
from kernelgen.particles.builders.matrices import EntriesSpec, MatrixSpec
from kernelgen.particles.builders.passes import in_passes
from kernelgen.particles.builders.reductions.totals import pair_weight
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.transforms.device import LONGEST_AXIS

#: Fewer sources are never worth cutting.
_FEW_SOURCES = 2**16
#: The entries of the matrix that a transposed product holds at once.
ENTRIES_AT_ONCE = 2**22


def result_names(count: int) -> list[str]:
    return [f"result{k}" for k in range(count)]


def sum_plan(spec: SumSpec, layout: Layout) -> Plan:
    """A reduction over all pairs of each cloud."""
    if not spec.interaction.is_long:
        layout = Layout(layout.per_target, layout.per_source, layout.batch)
    plan = _sum_plan(spec, layout)
    return Plan(plan.steps, axes=plan.axes)


@lru_cache(maxsize=256)
def _sum_plan(spec: SumSpec, layout: Layout) -> Plan:
    axes = chunks.axes_of(spec.clouds, _with_strengths(spec, layout), spec.outputs)
    limits = blocks.sides_at_once(spec) if spec.interaction.is_long else None
    # A guard's own plan is cut by the targets.
    outer = [] if spec.counts_intruders else axes
    plan = in_passes(spec, partial(_one_pass, layout=layout), outer, limits)
    is_guarded = spec.counts_intruders and plan.steps
    return _guarded(plan, spec.real_dtype, axes[-1], "target") if is_guarded else plan


def _with_strengths(spec: SumSpec, layout: Layout) -> Layout:
    names = (f"strengths{given.array}" for given in spec.strengths if given.array is not None)
    return replace(layout, per_source=(*layout.per_source, *names))


def _one_pass(spec: SumSpec, layout: Layout) -> Plan:
    clouds, layout = spec.clouds, _with_strengths(spec, layout)
    written = spec.outputs + ["intruders"] * spec.counts_intruders
    if spec.interaction.is_long:
        return chunks.in_chunks(partial(blocks.sum_work, spec), clouds, layout, written)
    plan = chunks.in_chunks(partial(_sum_work, spec), clouds, layout, written)
    # Where even the fewest targets take too long.
    if spec.kind.merge and not clouds.is_ragged:
        sources = replace(
            chunks.point_axis(clouds, "source", layout.per_source),
            indices=("first_target", "target_to_source"),
            least=_FEW_SOURCES,
            merged=tuple(written),
            merge=spec.kind.merge,
        )
        plan.axes = [*plan.axes, sources]
    return plan


def _sum_work(spec: SumSpec, most_sources: int) -> Work:
    weight, (targets, sources) = (
        pair_weight(spec.interaction, spec.strengths),
        spec.clouds.pairs[-2:],
    )
    launch = chunks.launch_on(spec.clouds, spec, (targets,), (sources,), weight)
    launch.is_auxiliary = not spec.strengths
    return Work([launch], weight)


def box_plan(spec: BoxSpec, is_auxiliary: bool = False) -> Plan:
    """A sum over the boxes that `geometry` has listed."""

    def one_pass(spec: BoxSpec) -> Plan:
        axis = ChunkAxis("n_boxes", {"boxes": 0}, edges="box_edges")
        return Plan([Launch(spec, ("n_targets",), is_auxiliary=is_auxiliary)], axes=[axis])

    return in_passes(spec, one_pass, [])


def matrix_plan(spec: MatrixSpec, layout: Layout) -> Plan:
    results = result_names(len(spec.interaction.kernels))
    plan = chunks.in_chunks(partial(blocks.matrix_work, spec), spec.clouds, layout, results)
    plan.axes[-1].most = LONGEST_AXIS
    return plan


def entries_plan(spec: EntriesSpec) -> Plan:
    cut = dict.fromkeys(["rows", "columns", *result_names(len(spec.interaction.kernels))], 0)
    axis = ChunkAxis("n_entries", cut, first="first_entry")
    launch = Launch(spec, ("n_entries",), weight=spec.interaction.weight)
    if not spec.counts_intruders:
        return Plan([launch], axes=[axis])
    counting = Plan([launch], axes=[replace(axis, arrays=cut | {"intruders": 0})])
    return _guarded(counting, spec.real_dtype, axis, "entry")


def transposed_plan(spec: MatrixSpec, layout: Layout, width: int) -> Plan:
    """product = the matrix's transpose times vectors, by blocks of rows of so many columns."""
    height = len(spec.interaction.kernels[0])
    dtype = number_type(spec.real_dtype, spec.interaction.is_complex[0])
    axis = ChunkAxis(
        "n_targets",
        dict.fromkeys([*layout.per_target, "vectors"], 0),
        first="first_target",
        most=max(ENTRIES_AT_ONCE // max(height * width, 1), 1),
        merged=("product",),
    )
    block = Scratch({"result0": (("n_targets", height, width), dtype)})
    multiply = HostStep("multiplies by the block's transpose", _multiply_block)
    return Plan([block, matrix_plan(spec, layout), multiply], axes=[axis])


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
