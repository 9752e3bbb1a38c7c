"""What a particle kernel computes, in words for the comment that opens its code."""

from collections.abc import Sequence

from kernelgen.ir.parameters import code_name, meanings_of
from kernelgen.particles.builders.clouds import Clouds
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.reductions.totals import Strengths, Sum

IN_BOXES = "i runs over the targets of each box, and j over the sources of its neighbours."
_EXCLUSIONS = {
    "same": "Target i leaves out source i + first_target.",
    "listed": "Target i leaves out source target_to_source[i].",
    "source_to_target": "Target source_to_target[j] leaves out source j.",
}


def over_pairs(
    interaction: Interaction, strengths: Sequence[Strengths], exclusion: str, reduction: str
) -> list[str]:
    """`reduction` is the result in words, with {G} and {q} for a kernel and its strengths."""
    lines = []
    for g, (rows, given) in enumerate(zip(interaction.kernels, strengths, strict=True)):
        name = f"G{g}" if strengths[1:] else "G"
        q = "1" if given.array is None else f"strengths{given.array}[j]"
        entries = [", ".join(map(str, row)) for row in rows]
        formula = entries[0] if len(rows) * len(rows[0]) == 1 else f"[[{'], ['.join(entries)}]]"
        result = reduction.format(G=name, q=q).replace(" * 1", "")
        lines += [f"result{g}[i] is {result}, where", "", f"    {name} = {formula}", ""]
        if given.count > 1:
            lines.append(f"Each component holds {given.count} right-hand sides, side by side.")
    lines.append("x is targets[i], y is sources[j], d = x - y and r = |d|.")
    if interaction.order is not None:
        lines.append(
            f"In the place of a kernel stands its Taylor series of order {interaction.order} about "
            "centers[i], along the line to the target."
        )
    else:
        lines.append("A pair with r = 0 counts with its limit, and is dropped if it has none.")
    return [*lines, _EXCLUSIONS[exclusion]] if exclusion in _EXCLUSIONS else lines


def of_clouds(clouds: Clouds) -> list[str]:
    if clouds.is_ragged:
        return ["i and j run over the points of each cloud in turn."]
    return [
        "Each cloud is a sum of its own, and is the first axis of the arrays."
    ] * clouds.is_batch


def over_boxes(
    interaction: Interaction, strengths: Sequence[Strengths], exclusion: str
) -> list[str]:
    return [*over_pairs(interaction, strengths, exclusion, Sum.formula), IN_BOXES]


def meanings(interaction: Interaction) -> dict[str, str]:
    found = meanings_of(interaction.parameters) | {
        "first_target": "0, or the number of the first target if these are a part of many",
        "intruders": "not 0 where the series diverges",
        "boxes": "each box's start and end among the targets, and among the neighbours",
        "neighbours": "each neighbour's start and end among the sources",
        "clouds": "each cloud's start and end among the targets, and among the sources",
        "target_order": "the targets' indices, box by box",
        "source_order": "the sources' indices, neighbour by neighbour",
    }
    for side in ("target", "source"):
        for k, (name, _) in enumerate(getattr(interaction, f"{side}_data")):
            found[code_name(side, k, name)] = f"{name} at each {side}"
    return found | {stem: f"the array {name}" for name, (stem, _) in interaction.tables.items()}
