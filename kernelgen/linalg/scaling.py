"""The plain kernels that decide how often to halve each matrix, and that halve it."""

import math
from dataclasses import dataclass

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import unravel
from kernelgen.symbolic.lowering.tape import Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

# The column sums come multiplied by this, so that those of finite entries are finite.
_NORM_SCALE = 2.0**-20
# Powers that are small only by cancellation say nothing of the rounding errors in computing them.
_MOST_SAVED_HALVINGS = 4
#: The powers whose norms decide: the matrix, its square and its cube.
POWERS = 3


def _larger(a: Value, b: Value) -> Value:
    """`b` if either is NaN."""
    return a.select(">", b, a, b)


def _magnitude(value: Value) -> Value:
    """An upper bound within 9%, which takes no root and cannot overflow."""
    if value.is_real:
        return value.call("abs")
    re, im, slope = value.real.call("abs"), value.imag.call("abs"), math.sqrt(2) - 1
    return _larger(re + slope * im, im + slope * re)


def _norms(
    writer: KernelWriter, sums: p.Variable, n: Expression, matrix: Expression, powers: int
) -> list[Value]:
    """The largest column sum of each power."""
    norms = [writer.variable("largest", 0.0) for _ in range(powers)]
    with writer.loop("column", n) as column:
        for k, largest in enumerate(norms):
            value = writer.fetch("sum", sums, column, k, matrix)
            writer.assign(largest, _larger(value, Value(writer, writer.read(largest))).re)
    return [Value(writer, writer.read(norm)) for norm in norms]


def _growth_rate(norm: Value, square: Value, cube: Value) -> Value:
    """An r with |A^i| |A^j| <= r^(i + j) for i + j >= 18, from the norms of three powers.

    Such products bound the terms that the polynomial lacks, and those of its derivative. With
    d = |A^3|^(1/3), each |A^i| is at most c d^i, where c = max(|A| / d, |A^2| / d^2). So
    r = c^(1/9) d. The arguments and the result are multiplied by `_NORM_SCALE`.
    """
    shift = math.log(_NORM_SCALE)
    logs = [value.call("log") - shift for value in (norm, square, cube)]
    log_d = logs[2] * (1 / 3)
    rate = ((7 * log_d + _larger(logs[0] + log_d, logs[1])) * (1 / 9) + shift).call("exp")
    rate = _larger(rate, norm * 2.0**-_MOST_SAVED_HALVINGS)
    # Above this norm the cube may have overflowed.
    largest = 2.0 ** (np.finfo(norm.tape.real_dtype).maxexp // 3 - 1) * _NORM_SCALE
    return norm.select("<", largest, rate.select("<", norm, rate, norm), norm)


@dataclass(frozen=True)
class ColumnSums(KernelSpec):
    """The sum of the magnitudes in each column of the first few powers of a matrix."""

    is_complex: bool
    powers: int

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("column_sums", self.real_dtype)
        batch, n, count = map(writer.size, ("batch", "n", "n_entries"))
        names = [f"power{k + 1}" for k in range(self.powers)]
        powers = [writer.input(name, (batch, n, n), self.is_complex) for name in names]
        # With the batch last, the threads of the next kernel read neighbouring addresses.
        sums = writer.output("sums", (n, POWERS, batch))
        with writer.loop("entry", count, roles.Parallel()) as entry:
            at = unravel(writer, entry, "bj", {"j": n})
            totals = [writer.variable("total", 0.0) for _ in powers]
            with writer.loop("row", n, roles.Reduction()) as row:
                for total, power in zip(totals, powers, strict=True):
                    value = writer.fetch("a", power, at["b"], row, at["j"]) * _NORM_SCALE
                    writer.assign(total, total + _magnitude(value).re, roles.Sum())
            for k, total in enumerate(totals):
                writer.store(Value(writer, writer.read(total)), sums, at["j"], k, at["b"])
        return writer.program()


@dataclass(frozen=True)
class Halvings(KernelSpec):
    """The least s that brings the growth rate of each matrix's powers to the threshold, and 2^-s.

    That comes as two factors for the matrix, since one could be subnormal. Where the powers need
    not be taken again, those are 1, and 2^-s is the late factor.
    """

    is_irregular = True

    threshold: float
    #: With fewer halvings than this, the powers serve unscaled. With 0, there is only the norm.
    unscaled: int

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("count_halvings", self.real_dtype)
        batch, n = writer.size("batch"), writer.size("n")
        sums = writer.input("sums", (n, POWERS, batch))
        counts, factors = writer.output("counts", (batch,)), writer.output("factors", (batch, 2))
        bound, half = self.threshold * _NORM_SCALE, np.finfo(self.real_dtype).maxexp // 2
        with writer.loop("matrix", batch, roles.Parallel()) as matrix:
            norms = _norms(writer, sums, n, matrix, POWERS if self.unscaled else 1)
            rate = _growth_rate(*norms) if self.unscaled else norms[0]
            # No scaling would rescue a matrix that is not finite.
            rate = rate.select("<", math.inf, rate, 0)

            # A binary search for the most halvings that leave it too large, and then one more.
            count = rate.select(">", bound, 1, 0)
            shares = [1 - 0.5 * count, Value(writer, 1.0)]
            for k, step in enumerate([half, *(half >> n for n in range(half.bit_length()))]):
                smaller = rate * 2.0**-step
                factor = smaller.select(">", bound, 2.0**-step, 1)
                count, rate = count + smaller.select(">", bound, step, 0), rate * factor
                shares[k > 0] *= factor
            writer.store(count, counts, matrix)
            if self.unscaled:
                late = count.select("<", self.unscaled, shares[0] * shares[1], 1)
                writer.store(late, writer.output("late_factors", (batch,)), matrix)
                shares = [count.select("<", self.unscaled, 1, share) for share in shares]
            for k, share in enumerate(shares):
                writer.store(share, factors, matrix, k)
        return writer.program()


@dataclass(frozen=True)
class Doublings(KernelSpec):
    """Undo by a late factor the halvings that a scaled matrix's powers show to be needless."""

    is_irregular = True

    threshold: float

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("count_doublings", self.real_dtype)
        batch, n = writer.size("batch"), writer.size("n")
        sums, halvings = (
            writer.input("sums", (n, POWERS, batch)),
            writer.input("halvings", (batch,)),
        )
        counts, late = (writer.output(name, (batch,)) for name in ("counts", "late_factors"))
        with writer.loop("matrix", batch, roles.Parallel()) as matrix:
            rate = _growth_rate(*_norms(writer, sums, n, matrix, POWERS))
            count, factor = writer.fetch("count", halvings, matrix), Value(writer, 1.0)
            for _ in range(_MOST_SAVED_HALVINGS):
                fits = (2 * factor * rate).select("<=", self.threshold * _NORM_SCALE, 1, 0)
                saved = count.select(">", 0, fits, 0)
                count, factor = count - saved, factor * (1 + saved)
            writer.store(count, counts, matrix)
            writer.store(factor, late, matrix)
        return writer.program()


@dataclass(frozen=True)
class Scaling(KernelSpec):
    """Each matrix, or its conjugate transpose, times its own two factors."""

    reads_complex: bool
    writes_complex: bool
    adjoint: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("scale_matrices", self.real_dtype)
        batch, n, count = map(writer.size, ("batch", "n", "n_entries"))
        matrices = writer.input("matrices", (batch, n, n), self.reads_complex)
        factors = writer.input("factors", (batch, 2))
        result = writer.output("result", (count,), self.writes_complex)
        with writer.loop("entry", count, roles.Parallel()) as entry:
            at = unravel(writer, entry, "bij", {"i": n, "j": n})
            value = writer.fetch(
                "a", matrices, *(at[k] for k in ("bji" if self.adjoint else "bij"))
            )
            for k in range(2):
                value = value * writer.fetch("factor", factors, at["b"], k)
            writer.store(value.conjugate() if self.adjoint else value, result, entry)
        return writer.program()
