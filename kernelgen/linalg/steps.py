"""The plain kernels of the matrix exponential. All work on batches of square matrices."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import Indices, Loops, unravel
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

# The column sums come multiplied by this, so that those of finite entries are finite.
_NORM_SCALE = 2.0**-20

Weights = tuple[tuple[float, ...], ...]
PRODUCT: Weights = ((0.0, 1.0),)


@dataclass(frozen=True)
class ColumnSums(KernelSpec):
    """The sum of the magnitudes in each column."""

    is_complex: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("column_sums", self.real_dtype)
        batch, n, count = map(writer.size, ("batch", "n", "n_entries"))
        matrices = writer.input("matrices", (batch, n, n), self.is_complex)
        result = writer.output("result", (count,))
        with writer.loop("entry", count, roles.Parallel()) as entry:
            at = unravel(writer, entry, "bj", {"j": n})
            total = writer.variable("total", 0.0)
            with writer.loop("row", n, roles.Reduction()) as row:
                value = writer.fetch("a", matrices, at["b"], row, at["j"]) * _NORM_SCALE
                size = value.real.call("abs")
                if self.is_complex:
                    # Cheaper than hypot, and as safe from overflow.
                    size = size + value.imag.call("abs") + 1e-30
                    size = size * (value * (1 / size)).norm_squared().call("sqrt")
                writer.assign(total, total + size.re, roles.Sum())
            writer.store(Value(writer, writer.read(total)), result, entry)
        return writer.program()


@dataclass(frozen=True)
class Halvings(KernelSpec):
    """The least s that brings each 1-norm times 2^-s to the threshold, and 2^-s itself.

    That comes as two factors, since one could be subnormal. `table` gets all matrices in order.
    """

    threshold: float

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("count_halvings", self.real_dtype)
        batch, n = writer.size("batch"), writer.size("n")
        sums = writer.input("sums", (batch, n))
        counts, factors = writer.output("counts", (batch,)), writer.output("factors", (batch, 2))
        table = writer.output("table", (batch,), dtype=INDEX)
        bound, half = self.threshold * _NORM_SCALE, np.finfo(self.real_dtype).maxexp // 2
        with writer.loop("matrix", batch, roles.Parallel()) as matrix:
            largest = writer.variable("largest", 0.0)
            with writer.loop("column", n) as column:
                value = writer.fetch("sum", sums, matrix, column)
                so_far = Value(writer, writer.read(largest))
                writer.assign(largest, value.select(">", so_far, value, so_far).re)
            norm = Value(writer, writer.read(largest))
            # No scaling would rescue a matrix that is not finite.
            norm = norm.select("<", math.inf, norm, 0)

            # A binary search for the most halvings that leave it too large, and then one more.
            count = norm.select(">", bound, 1, 0)
            shares = [1 - 0.5 * count, Value(writer, 1.0)]
            for k, step in enumerate([half, *(half >> n for n in range(half.bit_length()))]):
                smaller = norm * 2.0**-step
                factor = smaller.select(">", bound, 2.0**-step, 1)
                count, norm = count + smaller.select(">", bound, step, 0), norm * factor
                shares[k > 0] *= factor
            writer.store(count, counts, matrix)
            for k, share in enumerate(shares):
                writer.store(share, factors, matrix, k)
            writer.assign(table[matrix], matrix)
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


@dataclass(frozen=True)
class Diagonal(KernelSpec):
    """Compute a product's diagonal again, from and with its `excess` over 1.

    A matrix with a few large entries is halved until the rest vanish beside the 1 of its
    exponential, and each squaring doubles what they lost. The excess keeps their digits. An entry
    far from 1 needs no such help, and one that decays would lose its own digits by it.

    Only the matrices that `table` lists from `first` on are written.
    """

    is_complex: bool
    #: Whether the product is a square. Otherwise it is I + left right + addend.
    is_square: bool

    def build(self) -> lp.TranslationUnit:
        writer, is_complex = KernelWriter("refine_diagonal", self.real_dtype), self.is_complex
        batch, n, count, first = map(writer.size, ("batch", "n", "n_entries", "first"))
        table = writer.input("table", (2 * batch,), dtype=INDEX)
        left, right = (writer.input(name, (batch, n, n), is_complex) for name in ("left", "right"))
        result = writer.output("result", (batch, n, n), is_complex)
        excess = writer.output("excess", (batch, n), is_complex)
        with writer.loop("entry", count, roles.Parallel()) as entry:
            at = unravel(writer, entry, "bi", {"i": n})
            matrix, i = writer.load("matrix", table[first + at["b"]], INDEX), at["i"]
            totals = [writer.variable("total", 0.0) for _ in range(1 + is_complex)]
            with writer.loop("inner", n) as k:
                term = writer.fetch("a", left, matrix, i, k)
                term *= writer.fetch("b", right, matrix, k, i)
                if self.is_square:
                    term = Value(writer, writer.load("offset", k - i)).select("==", 0, 0, term)
                term.add_to(totals)
            rest = Value(writer, *map(writer.read, totals))
            if self.is_square:
                earlier = writer.input("earlier", (batch, n), is_complex)
                old, whole = (
                    writer.fetch("e", earlier, matrix, i),
                    writer.fetch("a", left, matrix, i, i),
                )
                small, direct = rest + old * old + 2 * old, rest + whole * whole
                size = small.norm_squared() + old.norm_squared()
                value = size.select("<", 0.5, 1 + small, direct)
                small = size.select("<", 0.5, small, direct - 1)
            else:
                addend = writer.input("addend", (batch, n, n), is_complex)
                small = rest + writer.fetch("x", addend, matrix, i, i)
                value = 1 + small
            writer.store(small, excess, matrix, i)
            writer.store(value, result, matrix, i, i)
        return writer.program()


@dataclass(frozen=True)
class Combination(KernelSpec):
    """Weighted sums of I, of some addends, and of the sum of left[k] right[k].

    Only the matrices that `table` lists from `first` on are written.
    """

    loops: Loops
    is_complex: bool
    products: int
    #: For each result: the weight of I, that of each addend, and that of the products.
    weights: Weights

    def describe(self) -> list[str]:
        addends = [f"addend{k}" for k in range(len(self.weights[0]) - 2)]
        products = " + ".join(f"left{k} right{k}" for k in range(self.products))
        lines = ["For each of the matrices that table lists from first on,", ""]
        for k, row in enumerate(self.weights):
            terms = zip(row, ["I", *addends, f"({products})"], strict=True)
            lines.append(f"    result{k} = " + " + ".join(f"{w:.6g} {x}" for w, x in terms if w))
        return lines

    def tuning_key(self) -> str:
        """That of the plain product, whose schedule serves all."""
        return key_of("Combination", self.real_dtype, self.loops, self.is_complex, 1, PRODUCT)

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("combine", self.real_dtype)
        lengths = self.loops.declare(writer)
        batch, first, n = writer.size("batch"), writer.size("first"), lengths["i"]
        table = writer.input("table", (2 * batch,), dtype=INDEX)

        def matrices(declare: Callable[..., p.Variable], name: str, count: int) -> list[p.Variable]:
            return [declare(f"{name}{k}", (batch, n, n), self.is_complex) for k in range(count)]

        lefts, rights = (matrices(writer.input, name, self.products) for name in ("left", "right"))
        addends = matrices(writer.input, "addend", len(self.weights[0]) - 2)
        results = matrices(writer.output, "result", len(self.weights))

        def place(at: Indices, letters: str) -> tuple[Expression, ...]:
            return writer.load("matrix", table[first + at["b"]], INDEX), *(at[k] for k in letters)

        def term(at: Indices) -> Value:
            total = Value(writer, 0.0)
            for left, right in zip(lefts, rights, strict=True):
                a = writer.fetch("a", left, *place(at, "ik"))
                total = total + a * writer.fetch("b", right, *place(at, "kj"))
            return total

        def finish(at: Indices, total: Value) -> None:
            identity = Value(writer, writer.load("offset", at["i"] - at["j"])).select("==", 0, 1, 0)
            parts = [identity, *(writer.fetch("x", x, *place(at, "ij")) for x in addends), total]
            for result, weights in zip(results, self.weights, strict=True):
                # The smallest terms first.
                terms = [weight * x for weight, x in zip(weights, parts, strict=True) if weight]
                writer.store(reduce(Value.__add__, terms[::-1]), result, *place(at, "ij"))

        self.loops.write(writer, lengths, term, finish, self.is_complex)
        return writer.program()
