"""The ways to combine a target's pairs."""

from kernelgen.particles.builders.reductions import ranking
from kernelgen.particles.builders.reductions.exponential import LogSumExp, Normaliser, Softmax
from kernelgen.particles.builders.reductions.extremes import ArgMax, ArgMin, Max, Min
from kernelgen.particles.builders.reductions.totals import Reduction, Sum

#: By the names that `reduction=` takes.
PUBLIC: dict[str, type[Reduction]] = {
    "sum": Sum,
    "min": Min,
    "max": Max,
    "argmin": ArgMin,
    "argmax": ArgMax,
    "logsumexp": LogSumExp,
    "softmax": Softmax,
}

#: By the names that a spec has.
REDUCTIONS = PUBLIC | {"normaliser": Normaliser} | ranking.BY_NAME
