"""The steps of the matrix exponential: a Taylor polynomial, with scaling and squaring."""

import json
from collections.abc import Sequence
from functools import lru_cache
from importlib import resources

import numpy as np

from kernelgen.execution import launch
from kernelgen.execution.call_arrays import DOUBLE, SINGLE
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.spec import KernelSpec
from kernelgen.linalg.loops import Loops
from kernelgen.linalg.steps import (
    PRODUCT,
    ColumnSums,
    Combination,
    Diagonal,
    Halvings,
    Scaling,
    Weights,
)
from kernelgen.runtime.backend import Array
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.transforms.device import LONGEST_AXIS

#: Up to this 1-norm, the polynomial's backward error is below the unit round-off. In single
#: precision that holds up to 3.01, but there its terms cancel badly for a matrix that decays.
_THRESHOLDS = {SINGLE: 2.0, DOUBLE: 1.09}
#: From this many squarings on, the diagonal is kept apart from its 1. Fewer lose at most 4 bits.
_MANY_SQUARINGS = 5
#: The polynomial is (a b + left) (a b + right) + rest + I. See tools/fit_expm.py.
_TAYLOR = json.loads((resources.files(__package__) / "taylor.json").read_text())
_SUMS: Weights = tuple(tuple(_TAYLOR[name]) for name in ("a", "b", "left", "right", "rest"))
_BOTH_FACTORS: Weights = ((0.0, 1.0, 0.0, 1.0), (0.0, 0.0, 1.0, 1.0))
_PRODUCT_PLUS: Weights = ((1.0, 1.0, 1.0),)

#: Three powers and the five sums.
_ARRAYS = 8
#: Arrays of this size keep a device busy for far longer than a launch takes.
_BYTES_PER_CORE = 2**21

#: A matrix alone, or a matrix and its derivative.
Jet = Sequence[Array]


def check_room_for(work: Workspace, n: int, number: np.dtype, order: int) -> None:
    """Refuse a matrix that is too large even alone. A jet has `order` arrays."""
    work.check_room((n, n), number, order * (_ARRAYS + 1), "the exponential")


def batch_at_once(work: Workspace, n: int, number: np.dtype, order: int) -> int:
    """How many matrices go through the steps together."""
    check_room_for(work, n, number, order)
    device = work.queue.device
    room = min(_BYTES_PER_CORE * device.cores, device.memory // (4 * order * _ARRAYS))
    return min(max(room // max(n * n * number.itemsize, 1), 1), LONGEST_AXIS)


@lru_cache(maxsize=256)
def combination(
    number: np.dtype, n: int, products: int, weights: Weights
) -> tuple[Combination, dict[str, int], str]:
    """The spec, its sizes for one matrix, and the size that grows with the batch."""
    lengths = {"b": 1, "i": n, "j": n, "k": n}
    loops = Loops.choose(("bik", "bkj"), "bij", lengths)
    spec = Combination(np.dtype(number.char.lower()), loops, number.kind == "c", products, weights)
    return spec, loops.scalars(lengths), loops.count("b")


class Exponential:
    """Runs the steps on matrices that stay on the device. The host reads only the squarings."""

    def __init__(self, work: Workspace, choice: launch.Choice, adjoint: bool = False) -> None:
        self.work, self.choice, self.adjoint = work, choice, adjoint

    def run(self, inputs: Jet, result: Array, step: int) -> None:
        """Write exp(a) for `inputs` [a], and its derivative for [a, e], `step` matrices at once."""
        work, n = self.work, result.shape[-1]
        total = result.size // n**2
        self.n, self.number, self.step = n, result.dtype, min(step, total)
        # The result's own array serves as one.
        count = _ARRAYS * len(inputs) - 1
        arrays = [work.scratch((self.step, n, n), self.number) for _ in range(count)]
        if total <= step:
            self._piece(inputs, result, arrays)
            return
        *inputs, result = (array.reshape(total, n, n) for array in (*inputs, result))
        for start in range(0, total, step):
            part = result[start : start + step]
            direct = work.writable(part)
            self._piece([work.staged(x[start : start + step]) for x in inputs], direct, arrays)
            work.deliver(part, direct)

    def _piece(self, inputs: Jet, result: Array, arrays: list[Array]) -> None:
        self.batch, arrays = result.size // self.n**2, [*arrays, result]
        x, square, cube, rest, right, left, b, a = zip(*[iter(arrays)] * len(inputs), strict=True)
        squarings = self._scale(inputs, x)
        self._combine([square], x, x)
        self._combine([cube], x, square)
        self._combine([a, b, left, right, rest], cube, cube, _SUMS, [x, square, cube])
        self._combine([x, square], a, b, _BOTH_FACTORS, [left, right])

        # Squaring swaps two arrays, so a matrix with an odd number of them starts in the second.
        turns, batch, odd = (a, b), self.batch, squarings & 1
        many = squarings >= _MANY_SQUARINGS
        evens, n_many = batch - int(np.count_nonzero(odd)), int(np.count_nonzero(many))
        # All matrices, those with the most squarings in front. Then all again, by parity.
        by_parity = 2 * odd + ~many if n_many else odd
        orders = [keys.argsort(kind="stable") for keys in (-squarings, by_parity)]
        self.table = self.work.resident(np.concatenate(orders, dtype=INDEX))
        excess = [self.work.scratch((batch, self.n), self.number) for _ in turns if n_many]
        parities = range(batch, batch + evens), range(batch + evens, 2 * batch)
        for k, listed in enumerate(parities):
            self._combine([turns[k]], x, square, _PRODUCT_PLUS, [rest], listed)
            if n_many:
                some = listed[: np.count_nonzero(many & (odd == k))]
                factors = {"left": x[0], "right": square[0], "addend": rest[0]}
                self._refine_diagonal(some, turns[k][0], excess[k], **factors)
        for to_go in range(int(squarings[orders[0][0]]), 0, -1):
            old, new = to_go % 2, 1 - to_go % 2
            source, listed = turns[old], range(np.count_nonzero(squarings >= to_go))
            self._combine([turns[new]], source, source, listed=listed)
            if n_many:
                factors = {"left": source[0], "right": source[0], "earlier": excess[old]}
                self._refine_diagonal(listed[:n_many], turns[new][0], excess[new], **factors)

    def _refine_diagonal(
        self, listed: range, result: Array, excess: Array, **factors: Array
    ) -> None:
        if listed:
            spec = Diagonal(self.work.real_dtype, self.number.kind == "c", "earlier" in factors)
            values = {"table": self.table, "first": listed.start, "excess": excess, **factors}
            self._launch(spec, len(listed) * self.n, result=result, **values)

    def _scale(self, inputs: Jet, scaled: Jet) -> np.ndarray:
        """Halve each matrix until it is small, and return how often."""
        work, batch, real_dtype, n = self.work, self.batch, self.work.real_dtype, self.n
        sums = work.scratch((batch, n), real_dtype)
        spec = ColumnSums(real_dtype, inputs[0].dtype.kind == "c")
        self._launch(spec, batch * n, matrices=inputs[0], result=sums)
        counts, factors = work.scratch((batch,), real_dtype), work.scratch((batch, 2), real_dtype)
        self.table = work.scratch((batch,), INDEX)
        found = {"counts": counts, "factors": factors, "table": self.table}
        self._launch(Halvings(real_dtype, _THRESHOLDS[real_dtype]), batch, sums=sums, **found)
        for k, (source, result) in enumerate(zip(inputs, scaled, strict=True)):
            kinds = (source.dtype.kind == "c", self.number.kind == "c")
            scaling = Scaling(real_dtype, *kinds, self.adjoint and k == 0)
            self._launch(scaling, batch * n * n, matrices=source, factors=factors, result=result)
        # The one wait. The device has work again before the host plans the squarings.
        return work.fetch(counts).astype(np.int16)

    def _launch(self, spec: KernelSpec, entries: int, **arrays: Array) -> None:
        queue, sizes = self.work.queue, {"batch": self.batch, "n": self.n, "n_entries": entries}
        # No length of a sum is given, or the size of the batch would decide how to split it.
        queue.run(launch.code_for(spec, queue.device, self.choice, entries), sizes | arrays)

    def _combine(
        self,
        results: Sequence[Jet],
        left: Jet,
        right: Jet,
        weights: Weights = PRODUCT,
        addends: Sequence[Jet] = (),
        listed: range | None = None,
    ) -> None:
        """Write weighted sums of a product, for the matrices at `listed` in the table."""
        queue, n = self.work.queue, self.n
        listed = range(self.batch) if listed is None else listed
        for order in range(len(left) if listed else 0):
            if order:
                weights = tuple((0.0, *row[1:]) for row in weights)
            spec, sizes, count = combination(self.number, n, order + 1, weights)
            values = {**sizes, "batch": self.batch, "table": self.table, "first": listed.start}
            values[count] *= len(listed)
            values["left0"], values["right0"] = left[0], right[order]
            values["left1"], values["right1"] = left[order], right[0]
            for name, jets in (("addend", addends), ("result", results)):
                for k, jet in enumerate(jets):
                    values[f"{name}{k}"] = jet[order]
            queue.run(
                launch.code_for(spec, queue.device, self.choice, self.step * n * n, n), values
            )
