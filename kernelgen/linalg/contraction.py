"""Contractions in einsum notation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.call_arrays import CallArrays, number_type
from kernelgen.execution.job import ChunkAxis, Job
from kernelgen.execution.workspace import MOST_NUMBERS
from kernelgen.ir import parameters
from kernelgen.ir.spec import KernelSpec, key_of
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import Indices, Loops
from kernelgen.linalg.subscripts import Layout, Subscripts, lay_out
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime.backend import Array
from kernelgen.symbolic.lowering.tape import INDEX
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

    def build(self) -> Any:
        writer = KernelWriter("contract", self.real_dtype)
        lengths = self.loops.declare(writer)
        names = [name for name, _ in self.weights]
        weights = parameters.declare(writer, names, {name for name, is_c in self.weights if is_c})
        alpha, beta = [*weights.values(), None, None][:2]
        factors = range(len(self.operands) - (beta is not None))

        def shape(letters: str) -> tuple[Any, ...]:
            return tuple(lengths[k] for k in letters) or (1,)

        def index(letters: str, at: Indices) -> list[Any]:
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


def contraction_job(
    real_dtype: np.dtype,
    layout: Layout,
    arrays: Sequence[Array],
    conjugated: Sequence[bool],
    weights: Mapping[str, float | complex],
    is_complex: bool = False,
) -> Job:
    loops, scalars = _loops_for(layout, len(arrays) - ("beta" in weights))
    kinds = [array.dtype.kind == "c" for array in arrays]
    complex_weights = tuple((name, isinstance(value, complex)) for name, value in weights.items())
    is_complex = is_complex or any(kinds) or any(kind for _, kind in complex_weights)
    operands = tuple(map(Operand, layout.operands, kinds, conjugated))
    entries, terms, rows = math.prod(layout.shape), scalars["n_terms"], None
    if layout.cut is not None:
        rows = ChunkAxis(
            layout.shape[0],
            loops.count(layout.output[0]),
            None,
            tuple(f"operand{n}" for n in layout.cut),
            work=entries // layout.shape[0] * max(terms, 1) * len(arrays) * (1 + is_complex),
        )
    return Job(
        ContractionSpec(real_dtype, loops, operands, layout.output, is_complex, complex_weights),
        scalars | parameters.scalars(weights),
        {
            f"operand{n}": (array, number_type(real_dtype, kinds[n]))
            for n, array in enumerate(arrays)
        },
        {"result": (layout.shape, number_type(real_dtype, is_complex))},
        entries,
        terms,
        rows,
    )


class Contraction(Operator):
    """A sum of products in the notation of `numpy.einsum`, such as "ij,ej->ei"."""

    def __init__(
        self, subscripts: str, *, device: Any = None, dtype: Any = None, schedule: Any = None
    ) -> None:
        super().__init__(device, dtype, schedule)
        self._text, self._subscripts = subscripts, Subscripts.parse(subscripts)
        self._names = tuple(f"operand {n}" for n in range(len(self._subscripts.operands)))

    def __repr__(self) -> str:
        return f"Contraction({self._text!r})"

    def __call__(self, /, *operands: Any, out: Any = None) -> Any:
        given = CallArrays(self._dtype, out)
        return self._run(given, self._job(given, *operands))[0]

    def _job(self, given: CallArrays, /, *operands: Any, **keywords: Any) -> Job:
        checks.gather((), {}, keywords.pop("parameters", None))
        checks.gather((), keywords, None)
        if len(operands) != len(self._names):
            raise InputError(f"{self!r} takes {len(self._names)} operands, not {len(operands)}")
        arrays = list(map(given.array, operands, self._names))
        layout = lay_out(self._subscripts, tuple(a.shape for a in arrays), self._names)
        return contraction_job(given.real_dtype, layout, arrays, [False] * len(arrays), {})

    def _example(self) -> Arguments:
        letters = sorted({k for term in self._subscripts.operands for k in term})
        # As long as the reference, which runs on one thread, can afford.
        longest = min(int(2e5 ** (1 / max(len(letters), 1))), 37)
        lengths = {k: max(longest - 2 * (n % 3), min(longest, 2)) for n, k in enumerate(letters)}
        random = np.random.default_rng(0)
        shapes = ([lengths[k] for k in term] for term in self._subscripts.operands)
        return tuple(random.random(shape) for shape in shapes), {}
