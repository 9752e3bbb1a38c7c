"""The pairs within a cutoff as lists: all of them, their matrix's entries, or those that won."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import ChunkAxis, Host, HostStep, Launch, Plan, Scratch, Shape, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders.clouds import Clouds
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.pairs import PairWriter
from kernelgen.particles.builders.plans import result_names
from kernelgen.particles.geometry.frame import WIDE
from kernelgen.particles.near.neighbourhood import Neighbourhood, NeighbourWriter, dot
from kernelgen.particles.near.search import BY_BOXES, Search
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.transforms import roles

#: The sources that are tested before any of them is written. Each has a bit of a wide integer.
_BLOCK = 56
#: For each binary digit of a bit's number, the bits that have it.
_DIGITS = [(k, sum(1 << bit for bit in range(_BLOCK) if bit >> k & 1)) for k in range(6)]


def _counts_in(writer: NeighbourWriter, place: Expression) -> Expression:
    """1 or 0. Counting and writing must round alike, or the one would overrun the other."""
    gaps = writer.load_source(place)[1]
    squared, limit = writer.beyond(gaps, dot(gaps, gaps))
    return if_(squared.re, ">", limit.re, 0, 1)


@contextmanager
def _each_within(writer: NeighbourWriter, neighbour: Expression) -> Iterator[Expression]:
    """The places of a neighbour's sources that count. A branch for each would be mispredicted."""
    start, end = (writer.neighbours[neighbour, k] for k in (0, 1))
    n_blocks = writer.variable("n_blocks", p.FloorDiv(end - start - 1, _BLOCK) + 1, INDEX)
    with writer.loop("block", n_blocks) as block:
        first = writer.variable("first", start + _BLOCK * block, INDEX)
        length = writer.variable(
            "n_tests", if_(end - first, "<", _BLOCK, end - first, _BLOCK), INDEX
        )
        hits, count = writer.variable("hits", 0, WIDE), writer.variable("count", 0, WIDE)
        # A compiler can put this loop in SIMD lanes.
        with writer.loop("test", writer.variable("last", first + length, INDEX), lower=first) as at:
            is_near = writer.variable("is_near", _counts_in(writer, at), WIDE)
            writer.assign(hits, p.BitwiseOr((hits, p.LeftShift(is_near, at - first))))
            writer.assign(count, count + is_near)
        with writer.loop("hit", writer.variable("n_hits", count, INDEX)):
            lowest = writer.variable("lowest", p.BitwiseAnd((hits, -hits)), WIDE)
            writer.assign(hits, hits - lowest)
            digits = (if_(p.BitwiseAnd((lowest, mask)), "!=", 0, 2**k, 0) for k, mask in _DIGITS)
            yield writer.variable("near_place", p.Sum((first, *digits)), INDEX)


@dataclass(frozen=True)
class ListSpec(KernelSpec):
    """Each target's number of pairs, or from its place in `starts` on, the pairs themselves."""

    is_irregular = has_long_iterations = True

    near: Neighbourhood
    #: "counts", or what to write beside each pair's row and column: "shifts" or "gaps".
    output: str

    def build(self) -> lp.TranslationUnit:
        writer = NeighbourWriter(f"pair_{self.output}", self.real_dtype, self.near)
        n_targets, is_counting = writer.counts["target"], self.output == "counts"
        if is_counting:
            counts = writer.output("counts", (n_targets,), dtype=WIDE)
        else:
            n, starts = writer.size("n_pairs"), writer.input("starts", (n_targets,), dtype=INDEX)
            rows, columns = (writer.output(name, (n,), dtype=WIDE) for name in ("rows", "columns"))
            dtype = INDEX if self.output == "shifts" else None
            vectors = writer.output(self.output, (n, self.near.dim), dtype=dtype)
        with writer.single_targets() as target:
            filled = writer.variable("filled", 0 if is_counting else starts[target], WIDE)
            with writer.each_neighbour() as neighbour:
                if is_counting:
                    with writer.each_source() as place:
                        writer.assign(filled, filled + _counts_in(writer, place))
                else:
                    with _each_within(writer, neighbour) as place:
                        source, gaps = writer.load_source(place)
                        writer.assign(rows[filled], target)
                        writer.assign(columns[filled], source)
                        for k, each in enumerate(writer.shifts(gaps) if dtype else gaps):
                            writer.store(each, vectors, filled, k)
                        writer.assign(filled, filled + 1)
            if is_counting:
                writer.assign(counts[target], filled)
        return writer.program()


@dataclass(frozen=True)
class BlocksSpec(KernelSpec):
    """Each kernel's block of entries for each listed pair, whose d is its row of `gaps`."""

    interaction: Interaction

    def build(self) -> lp.TranslationUnit:
        writer, interaction = KernelWriter("pair_blocks", self.real_dtype), self.interaction
        n, *counts = map(writer.size, ("n_pairs", "n_targets", "n_sources"))
        pairs = PairWriter(writer, interaction, *counts)
        rows, columns = (writer.input(name, (n,), dtype=WIDE) for name in ("rows", "columns"))
        gaps = writer.input("gaps", (n, interaction.dim))
        with writer.loop("pair", n, roles.Parallel()) as pair:
            pairs.load_target(writer.load("target", rows[pair], INDEX))
            pairs.load_source(writer.load("source", columns[pair], INDEX))
            pairs.measure(writer.fetch("d", gaps, pair, k) for k in range(interaction.dim))
            for g, block in enumerate(pairs.blocks()):
                entries = [entry for row in block for entry in row]
                result = writer.output(f"result{g}", (n, len(entries)), interaction.is_complex[g])
                for k, entry in enumerate(entries):
                    writer.store(entry, result, pair, k)
        return writer.program()


@dataclass(frozen=True)
class WinnersSpec(KernelSpec):
    """The source and the shifts of the pairs with these numbers among those of their target."""

    is_irregular = True

    near: Neighbourhood
    clouds: Clouds

    def build(self) -> lp.TranslationUnit:
        writer = NeighbourWriter("winners", self.real_dtype, self.near, self.clouds)
        shape = writer.counts["target"], writer.size("n_each")
        numbers = writer.input("numbers", shape, dtype=WIDE)
        winners = writer.output("winners", (*shape, 1 + self.near.dim), dtype=WIDE)
        with writer.single_targets() as target, writer.loop("each", shape[1]) as each:
            entries = [writer.entry(winners, target, each, k) for k in range(1 + self.near.dim)]
            for k, entry in enumerate(entries):
                writer.assign(entry, 0 if k else -1)
            left = writer.variable("left", writer.entry(numbers, target, each), INDEX)
            with writer.each_neighbour() as neighbour:
                start, end = (writer.neighbours[neighbour, k] for k in (0, 1))
                is_here = if_(left, "<", 0, 0, if_(left, "<", end - start, 1, 0))
                with writer.only_if("is_here", is_here):
                    source, gaps = writer.load_source(writer.variable("at", start + left, INDEX))
                    values = source, *(shift.re for shift in writer.shifts(gaps))
                    for entry, value in zip(entries, values, strict=True):
                        writer.assign(entry, value)
                writer.assign(left, left - (end - start))
        return writer.program()


def _by_targets(spec: KernelSpec, search: Search, **scalars: int) -> Plan:
    slots = ("n_boxes", "box_size")
    launch = Launch(spec, slots, arrays=search.aliases, scalars=scalars, sizes={"n_slots": slots})
    return Plan([launch], axes=[BY_BOXES])


def _listing(search: Search, output: str, results: Sequence[str]) -> list[Step]:
    """The steps up to the list. They give the results a row for each pair."""
    counting = ListSpec(search.real_dtype, search.near, "counts")
    return [
        Scratch({"counts": (("n_targets",), WIDE)}),
        _by_targets(counting, search),
        HostStep("adds up the counts to starts", partial(_make_room, search, results)),
        *[Scratch({"gaps": (("n_pairs", search.near.dim), search.real_dtype)})]
        * (output == "gaps"),
        _by_targets(replace(counting, output=output), search),
    ]


def _make_room(search: Search, results: Sequence[str], host: Host) -> None:
    counts = host.fetch("counts")
    total = host.scalars["n_pairs"] = int(counts.sum())
    host.check_room((total, search.near.dim), WIDE, 2, "the list of pairs")
    host.define("starts", np.cumsum(counts) - counts, INDEX)
    for name in results:
        host.resize(name, total)


def pairs_plan(search: Search) -> Plan:
    """Its outputs are the rows, the columns and the shifts."""
    outputs: dict[str, tuple[Shape, np.dtype]] = dict.fromkeys(("rows", "columns"), ((0,), WIDE))
    outputs["shifts"] = (0, search.near.dim), INDEX
    return Plan(_listing(search, "shifts", [*outputs]), outputs=outputs)


def blocks_plan(search: Search, interaction: Interaction) -> Plan:
    """Its outputs are the rows, the columns, and each kernel's blocks."""
    outputs: dict[str, tuple[Shape, np.dtype]] = dict.fromkeys(("rows", "columns"), ((0,), WIDE))
    kinds = zip(interaction.kernels, interaction.is_complex, strict=True)
    for name, (kernel, is_complex) in zip(
        result_names(len(interaction.kernels)), kinds, strict=True
    ):
        outputs[name] = (0, len(kernel), len(kernel[0])), number_type(search.real_dtype, is_complex)
    launch = Launch(
        BlocksSpec(search.real_dtype, interaction), ("n_pairs",), weight=interaction.weight
    )
    evaluation = Plan([launch], axes=[ChunkAxis("n_pairs", dict.fromkeys([*outputs, "gaps"], 0))])
    return Plan([*_listing(search, "gaps", [*outputs]), evaluation], outputs=outputs)


def winners_plan(ranking: Plan, search: Search, each: int) -> Plan:
    """After a ranking that numbers its pairs, and keeps so many for each target."""
    spec = WinnersSpec(search.real_dtype, search.near.of_lattice(), search.placed_clouds)
    return Plan(
        [
            Scratch({"numbers": ((*search.batch, search.counts[0], each), WIDE)}),
            replace(ranking, views={"indices0": "numbers"}),
            _by_targets(spec, search, n_each=each),
        ]
    )
