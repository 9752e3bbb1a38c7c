"""Contractions in einsum notation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import loopy as lp
import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.execution.workspace import MOST_NUMBERS
from kernelgen.ir import parameters
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import (
    ChunkAxis,
    Launch,
    Plan,
)
from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import Indices, Loops
from kernelgen.linalg.subscripts import Layout, Subscripts, lay_out
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime.backend import Array, ArrayLike
from kernelgen.runtime.selection import Request
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.symbolic.lowering.value import Value


@dataclass(frozen=True)
class Operand:
    subscripts: str
    is_complex: bool
    conjugate: bool

    def tuning_key(self) -> str:
        return key_of("Operand", self.subscripts, self.is_complex, self.conjugate)


@dataclass(frozen=True)
class ContractionSpec(KernelSpec):
    """result = alpha * contraction + beta * addend."""

    loops: Loops
    operands: tuple[Operand, ...]
    output: str
    is_complex: bool
    #: Which of alpha and beta there are, each with whether it is complex. With a beta, the last
    #: operand is the addend.
    weights: tuple[tuple[str, bool], ...]

    def describe(self) -> list[str]:
        terms = [
            f"{'conj ' * each.conjugate}operand{n}[{', '.join(each.subscripts)}]"
            for n, each in enumerate(self.operands)
        ]
        names = dict(self.weights)
        addend = f" + beta * {terms.pop()}" if "beta" in names else ""
        total = f"the sum over {', '.join(self.loops.summed)} of " * bool(self.loops.summed)
        product = "alpha * " * ("alpha" in names) + total + " * ".join(terms)
        return [f"result[{', '.join(self.output)}] = {product}{addend}"]

    def meanings(self) -> dict[str, str]:
        return parameters.meanings_of([name for name, _ in self.weights]) | self.loops.meanings()

    def tuning_key(self) -> str:
        return key_of(
            "ContractionRecipe",
            self.real_dtype,
            self.loops,
            self.operands,
            self.output,
            self.is_complex,
            self.weights,
        )

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("contract", self.real_dtype)
        lengths = self.loops.declare(writer)
        names = [name for name, _ in self.weights]
        weights = parameters.declare(writer, names, {name for name, is_c in self.weights if is_c})
        alpha, beta = [*weights.values(), None, None][:2]
        factors = range(len(self.operands) - (beta is not None))

        def shape(letters: str) -> tuple[Expression, ...]:
            return tuple(lengths[k] for k in letters) or (1,)

        def index(letters: str, at: Indices) -> list[Expression]:
            return [at[k] for k in letters] or [0]

        arrays = [
            writer.input(f"operand{n}", shape(operand.subscripts), operand.is_complex)
            for n, operand in enumerate(self.operands)
        ]
        result = writer.output("result", shape(self.output), self.is_complex)

        def load(n: int, at: Indices) -> Value:
            operand = self.operands[n]
            # Along a diagonal, an index of its own keeps a prefetch from copying the whole box.
            repeated = (k for k in self.loops.summed if operand.subscripts.count(k) > 1)
            at = {**at, **{k: writer.load("diagonal", at[k], INDEX) for k in repeated}}
            value = writer.fetch(f"x{n}", arrays[n], *index(operand.subscripts, at))
            return value.conjugate() if operand.conjugate else value

        def term(at: Indices) -> Value:
            values = sorted((load(n, at) for n in factors), key=lambda value: value.depth)
            return reduce(Value.__mul__, values)

        def finish(at: Indices, total: Value) -> None:
            if alpha is not None:
                total = alpha * total
            if beta is not None:
                total = total + beta * load(len(factors), at)
            writer.store(total, result, *index(self.output, at))

        self.loops.write(
            writer, lengths, term, finish, any(self.operands[n].is_complex for n in factors)
        )
        return writer.program()


@lru_cache(maxsize=256)
def _loops_for(layout: Layout, factors: int) -> tuple[Loops, dict[str, int]]:
    loops = Loops.choose(layout.operands[:factors], layout.output, layout.lengths)
    scalars = loops.scalars(layout.lengths)
    if scalars["n_terms"] > MOST_NUMBERS:
        raise InputError(
            f"each entry sums {scalars['n_terms']} terms, and the limit is {MOST_NUMBERS}; "
            "contract two operands at a time"
        )
    return loops, scalars


def contraction_plan(
    real_dtype: np.dtype,
    layout: Layout,
    arrays: Sequence[Array],
    conjugated: Sequence[bool],
    weights: Mapping[str, float | complex],
    is_complex: bool = False,
) -> Plan:
    loops, scalars = _loops_for(layout, len(arrays) - ("beta" in weights))
    kinds = [array.dtype.kind == "c" for array in arrays]
    complex_weights = tuple((name, isinstance(value, complex)) for name, value in weights.items())
    is_complex = is_complex or any(kinds) or any(kind for _, kind in complex_weights)
    operands = tuple(map(Operand, layout.operands, kinds, conjugated))
    spec = ContractionSpec(real_dtype, loops, operands, layout.output, is_complex, complex_weights)
    # The entries, by the scalars that a chunk changes.
    entries = tuple(dict.fromkeys(map(loops.count, layout.output)))
    cut = {"result": 0, **{f"operand{n}": 0 for n in layout.cut or ()}}
    return Plan(
        [Launch(spec, entries, ("n_terms",), len(arrays) * (1 + is_complex))],
        scalars | parameters.scalars(weights),
        {f"operand{n}": (a, number_type(real_dtype, kinds[n])) for n, a in enumerate(arrays)},
        {"result": (layout.shape, number_type(real_dtype, is_complex))},
        [] if layout.cut is None else [ChunkAxis(loops.count(layout.output[0]), cut)],
    )


class Contraction(Operator):
    """A sum of products in the notation of `numpy.einsum`, such as "ij,ej->ei".

    Args:
        subscripts: The letters of each operand and of the result, with "..." for further axes.
        device: Where to run, such as "cpu" or "gpu". By default where the arrays are.
        dtype: "float32" or "float64". By default that of the arrays.
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        FormulaError: The subscripts cannot be read.

    >>> import kernelgen as kg
    >>> kg.Contraction("ij,j->i")([[1.0, 2.0], [3.0, 4.0]], [10.0, 1.0])
    array([12., 34.])
    """

    def __init__(
        self,
        subscripts: str,
        *,
        device: Request = None,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        super().__init__(device, dtype, schedule)
        self._text, self._subscripts = subscripts, Subscripts.parse(subscripts)
        self._labels = tuple(f"operand {n}" for n in range(len(self._subscripts.operands)))

    def _constructor_call(self) -> Arguments:
        return (self._text,), self._options()

    def __call__(
        self, /, *operands: ArrayLike, out: ArrayLike = None, progress: ProgressOption = None
    ) -> ArrayLike:
        """Return what `numpy.einsum` would for these arrays, in `out` if that is given.

        Raises:
            InputError: The operands' number or shapes do not fit the subscripts.
        """
        return self._call(operands, {}, out, progress)[0]

    def _plan(self, call: CallArrays, /, *operands: ArrayLike, **keywords: Any) -> Plan:
        checks.gather((), keywords, keywords.pop("parameters", None))
        if len(operands) != len(self._labels):
            raise InputError(f"{self!r} takes {len(self._labels)} operands, not {len(operands)}")
        arrays = list(map(call.array, operands, self._labels))
        layout = lay_out(self._subscripts, tuple(a.shape for a in arrays), self._labels)
        return contraction_plan(call.real_dtype, layout, arrays, [False] * len(arrays), {})

    def _example(self) -> Arguments:
        letters = sorted({k for term in self._subscripts.operands for k in term})
        # As long as the reference, which runs on one thread, can afford.
        longest = min(int(2e5 ** (1 / max(len(letters), 1))), 37)
        lengths = {k: max(longest - 2 * (n % 3), min(longest, 2)) for n, k in enumerate(letters)}
        random = np.random.default_rng(0)
        shapes = ([lengths[k] for k in term] for term in self._subscripts.operands)
        return tuple(random.random(shape) for shape in shapes), {}
