"""The matrix exponential and its derivatives: a Taylor polynomial, with scaling and squaring."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.linalg.loops import Loops
from kernelgen.linalg.steps import ColumnSums, Combination, Halvings, Scaling
from kernelgen.linalg.stepwise import Stepwise
from kernelgen.pipeline.given import Given, number_type, precision_of
from kernelgen.pipeline.recipe import Recipe
from kernelgen.runtime.arrays import find_trainable, is_torch
from kernelgen.runtime.code import Code
from kernelgen.runtime.queue import Array
from kernelgen.symbolic.tape import INDEX

_DEGREE = 17
_SERIES = [1 / math.factorial(k) for k in range(_DEGREE + 1)]
#: Up to this 1-norm, the polynomial's backward error is below the unit round-off.
_THRESHOLDS = {4: 3.01, 8: 1.09}
#: The arrays that a value needs at one time: three powers, two that take turns, and the result.
ARRAYS = 6

#: A matrix alone, or a matrix and its derivative.
Jet = tuple[Array, ...]


def expm(
    a: Any, *, out: Any = None, device: Any = None, dtype: Any = None, schedule: Any = None
) -> Any:
    """Return the exponential of each square matrix in the last two axes."""
    if out is None and is_torch(a) and find_trainable([a]) is not None:
        from kernelgen.linalg.autograd import DifferentiableExpm

        return DifferentiableExpm.apply(a, {"device": device, "dtype": dtype, "schedule": schedule})
    return _call({"a": a}, False, out, device, dtype, schedule)


def expm_frechet(
    a: Any, e: Any, *, out: Any = None, device: Any = None, dtype: Any = None, schedule: Any = None
) -> Any:
    """Return L(a, e), the derivative of exp(a + t e) at t = 0."""
    return _call({"a": a, "e": e}, False, out, device, dtype, schedule)


def expm_adjoint(
    a: Any,
    cotangent: Any,
    *,
    out: Any = None,
    device: Any = None,
    dtype: Any = None,
    schedule: Any = None,
) -> Any:
    """Return L(a^H, cotangent), the gradient by a of Re <cotangent, exp(a)>."""
    return _call({"a": a, "cotangent": cotangent}, True, out, device, dtype, schedule)


def _call(
    inputs: dict[str, Any], adjoint: bool, out: Any, device: Any, dtype: Any, schedule: Any
) -> Any:
    given = Given(None if dtype is None else precision_of(dtype), out)
    arrays = [given.array(value, name) for name, value in inputs.items()]
    shape = arrays[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise InputError(f"a must be a square matrix or a batch of them, and has shape {shape}")
    if arrays[-1].shape != shape:
        raise InputError(f"{[*inputs][-1]} has shape {arrays[-1].shape}, and a has shape {shape}")
    work = Stepwise(given, device, schedule)
    number = number_type(given.real, any(array.dtype.kind == "c" for array in arrays))
    work.check_room(shape, number, (ARRAYS + 1) * len(arrays), "the exponential")
    (result,) = work.results([(shape, number)])
    if result.size:
        direct = work.writable(result)
        Exponential(work, shape, number).run(arrays, direct, adjoint)
        work.deliver(result, direct)
    return work.hand_over([result])[0]


@lru_cache(maxsize=256)
def _combination(
    number: np.dtype, n: int, batch: int, products: int, adds: bool
) -> tuple[Combination, dict[str, int]]:
    """The recipe, and its sizes for one matrix."""
    lengths = {"b": batch, "i": n, "j": n, "k": n}
    loops = Loops.choose(("bik", "bkj") if products else ("bij",), "bij", lengths)
    recipe = Combination(precision_of(number), loops, number.kind == "c", products, adds)
    return recipe, loops.scalars(lengths | {"b": 1}) | {"batch": batch}


class Exponential:
    """Runs the steps on a batch that stays on the device. The host reads only the squarings."""

    def __init__(self, work: Stepwise, shape: tuple[int, ...], number: np.dtype) -> None:
        self.work, self.shape, self.number = work, shape, number
        self.n, self.batch = shape[-1], math.prod(shape[:-2])
        self._kernels: dict[tuple[int, bool], tuple[Code, dict[str, int], str]] = {}

    def run(self, inputs: list[Array], result: Array, adjoint: bool = False) -> None:
        """Write exp(a) for `inputs` [a], and its derivative for [a, e]."""
        work, batch, real, n = self.work, self.batch, self.work.real, self.n
        inputs = [work.staged(array) for array in inputs]
        sums = work.scratch((batch, n), real)
        recipe = ColumnSums(real, inputs[0].dtype.kind == "c")
        self._launch(recipe, batch * n, matrices=inputs[0], result=sums)
        counts, factors = work.scratch((batch,), real), work.scratch((batch, 2), real)
        self.table = work.scratch((batch,), INDEX)
        found = {"counts": counts, "factors": factors, "table": self.table}
        self._launch(Halvings(real, _THRESHOLDS[real.itemsize]), batch, sums=sums, **found)
        x = tuple(self._new() for _ in inputs)
        # The one wait. The device has work again before the host plans the squarings.
        counts = work.fetch(counts)

        for k, (source, scaled) in enumerate(zip(inputs, x, strict=True)):
            kinds = (source.dtype.kind == "c", self.number.kind == "c")
            scaling = Scaling(real, *kinds, adjoint and k == 0)
            self._launch(scaling, batch * n * n, matrices=source, factors=factors, result=scaled)
        square = tuple(self._new() for _ in inputs)
        self._combine(square, (x, x))
        cube, value, spare = (tuple(self._new() for _ in inputs) for _ in range(3))
        self._combine(cube, (x, square))

        # Horner's rule in the cube, whose coefficients are quadratics.
        self.powers = x, square
        self._combine(value, None, _DEGREE - 2)
        for degree in range(_DEGREE - 5, 0, -3):
            self._combine(spare, (cube, value), degree)
            value, spare = spare, value

        final = (*(self._new() for _ in inputs[1:]), result)
        self._finish((cube, value), (final, spare), counts.astype(np.int16))

    def _finish(self, last: tuple[Jet, Jet], turns: tuple[Jet, Jet], squarings: np.ndarray) -> None:
        """The last step of Horner's rule, and the squarings, which end in the first of `turns`.

        Squaring swaps two arrays, so a matrix with an odd number of them starts in the second.
        """
        batch, odd = self.batch, squarings & 1
        # All matrices, those with the most squarings in front. Then all again, by parity.
        orders = [keys.argsort(kind="stable") for keys in (-squarings, odd)]
        self.table = self.work.resident(np.concatenate(orders, dtype=INDEX))
        evens = batch - int(np.count_nonzero(odd))
        self._combine(turns[0], last, 0, batch, evens)
        self._combine(turns[1], last, 0, batch + evens, batch - evens)
        for left in range(int(squarings[orders[0][0]]), 0, -1):
            source, count = turns[left % 2], int(np.count_nonzero(squarings >= left))
            self._combine(turns[1 - left % 2], (source, source), count=count)

    def _new(self) -> Array:
        return self.work.scratch(self.shape, self.number)

    def _launch(self, recipe: Recipe, entries: int, **arrays: Array) -> None:
        sizes = {"batch": self.batch, "n": self.n, "n_entries": entries}
        # No length of a sum is given, or the size of the batch would decide how to split it.
        self.work.queue.run(self.work.code(recipe, entries), sizes | arrays)

    def _kernel(self, products: int, adds: bool) -> tuple[Code, dict[str, int], str]:
        """Also its sizes for one matrix, and the name of the size that counts matrices."""
        if (products, adds) not in self._kernels:
            recipe, sizes = _combination(self.number, self.n, self.batch, products, adds)
            code = self.work.code(recipe, self.batch * self.n**2, self.n)
            self._kernels[products, adds] = code, sizes, recipe.loops.count("b")
        return self._kernels[products, adds]

    def _combine(
        self,
        results: Jet,
        factors: tuple[Jet, Jet] | None,
        degree: int | None = None,
        first: int = 0,
        count: int | None = None,
    ) -> None:
        """Write a product, plus the three terms of the series that start at `degree`."""
        count = self.batch if count is None else count
        for order, result in enumerate(results if count else ()):
            code, sizes, counter = self._kernel(order + 1 if factors else 0, degree is not None)
            values = {**sizes, "result": result, "table": self.table, "first": first}
            values[counter] *= count
            if factors:
                values["left0"], values["right0"] = factors[0][0], factors[1][order]
                values["left1"], values["right1"] = factors[0][order], factors[1][0]
            if degree is not None:
                constant, values["weight1"], values["weight2"] = _SERIES[degree : degree + 3]
                values["weight0"] = 0.0 if order else constant
                values["power1"], values["power2"] = self.powers[0][order], self.powers[1][order]
            self.work.queue.run(code, values)
