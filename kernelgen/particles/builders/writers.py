"""Which writer evaluates the pairs of an interaction."""

from kernelgen.particles.builders.clouds import CloudWriter
from kernelgen.particles.builders.expansion import ExpansionWriter
from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.builders.long.pairs import LongPairWriter
from kernelgen.particles.builders.pairs import PairWriter


def pair_writer(writer: CloudWriter, interaction: Interaction) -> PairWriter:
    if interaction.is_long:
        return LongPairWriter(writer, interaction)
    kind = PairWriter if interaction.order is None else ExpansionWriter
    return kind(writer, interaction, *writer.counts.values())
