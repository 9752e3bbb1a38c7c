"""The plain products of the matrix exponential. All work on batches of square matrices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import loopy as lp
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import Indices, Loops, unravel
from kernelgen.symbolic.lowering.tape import INDEX, Expression, if_
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

Weights = tuple[tuple[float, ...], ...]
PRODUCT: Weights = ((0.0, 1.0),)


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

    If `is_listed`, only the matrices that `table` lists from `first` on are written.
    """

    loops: Loops
    is_complex: bool
    products: int
    #: For each result: the weight of I, that of each addend, and that of the products.
    weights: Weights
    #: If the addends and the product are powers of a matrix that is yet to be scaled, the degree
    #: of each. It is then multiplied by that power of the matrix's late factor.
    degrees: tuple[int, ...] = ()

    def describe(self) -> list[str]:
        addends = [f"addend{k}" for k in range(len(self.weights[0]) - 2)]
        products = " + ".join(f"left{k} right{k}" for k in range(self.products))
        names = [*addends, f"({products})"]
        lines = ["For each matrix, or if is_listed for those that table lists from first on,", ""]
        if self.degrees:
            names = [f"f^{k} {name}" for k, name in zip(self.degrees, names, strict=True)]
            lines.append("    f = late_factors[matrix]")
        for k, row in enumerate(self.weights):
            terms = zip(row, ["I", *names], strict=True)
            lines.append(f"    result{k} = " + " + ".join(f"{w:.6g} {x}" for w, x in terms if w))
        return lines

    def tuning_key(self) -> str:
        """That of the plain product, whose schedule serves all."""
        return key_of("Combination", self.real_dtype, self.loops, self.is_complex, 1, PRODUCT)

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("combine", self.real_dtype)
        lengths = self.loops.declare(writer)
        batch, first, n = writer.size("batch"), writer.size("first"), lengths["i"]
        is_listed = writer.scalar("is_listed", INDEX)
        table = writer.input("table", (2 * batch,), dtype=INDEX)
        factors = writer.input("late_factors", (batch,)) if self.degrees else None

        def matrices(declare: Callable[..., p.Variable], name: str, count: int) -> list[p.Variable]:
            return [declare(f"{name}{k}", (batch, n, n), self.is_complex) for k in range(count)]

        lefts, rights = (matrices(writer.input, name, self.products) for name in ("left", "right"))
        addends = matrices(writer.input, "addend", len(self.weights[0]) - 2)
        results = matrices(writer.output, "result", len(self.weights))

        def place(at: Indices, letters: str) -> tuple[Expression, ...]:
            matrix = if_(is_listed, "!=", 0, table[first + at["b"]], at["b"])
            return writer.load("matrix", matrix, INDEX), *(at[k] for k in letters)

        def term(at: Indices) -> Value:
            total = Value(writer, 0.0)
            for left, right in zip(lefts, rights, strict=True):
                a = writer.fetch("a", left, *place(at, "ik"))
                total = total + a * writer.fetch("b", right, *place(at, "kj"))
            return total

        def finish(at: Indices, total: Value) -> None:
            identity = Value(writer, writer.load("offset", at["i"] - at["j"])).select("==", 0, 1, 0)
            parts = [identity, *(writer.fetch("x", x, *place(at, "ij")) for x in addends), total]
            for k, degree in enumerate(self.degrees, start=1):
                parts[k] *= writer.fetch("factor", factors, *place(at, "")) ** degree
            for result, weights in zip(results, self.weights, strict=True):
                # The smallest terms first.
                terms = [weight * x for weight, x in zip(weights, parts, strict=True) if weight]
                writer.store(reduce(Value.__add__, terms[::-1]), result, *place(at, "ij"))

        self.loops.write(writer, lengths, term, finish, self.is_complex)
        return writer.program()
