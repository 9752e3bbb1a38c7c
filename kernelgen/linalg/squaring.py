"""The steps of the matrix exponential: a Taylor polynomial, with scaling and squaring."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib import resources

import numpy as np

from kernelgen.execution.workspace import Workspace
from kernelgen.ir.dtypes import DOUBLE, SINGLE
from kernelgen.ir.plan import (
    ChunkAxis,
    Host,
    HostStep,
    Launch,
    Scratch,
    Size,
    Step,
)
from kernelgen.ir.spec import KernelSpec
from kernelgen.linalg.loops import Loops
from kernelgen.linalg.scaling import POWERS, ColumnSums, Doublings, Halvings, Scaling
from kernelgen.linalg.steps import PRODUCT, Combination, Diagonal, Weights
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.transforms.device import LONGEST_AXIS

#: While powers grow at most at this rate, the polynomial's backward error is below the unit
#: round-off. Single precision would allow 3.01, but there a decaying matrix's terms cancel badly.
_THRESHOLDS = {SINGLE: 2.0, DOUBLE: 1.09}
#: From this many squarings on, the diagonal is kept apart from its 1. Fewer lose at most 4 bits.
_MANY_SQUARINGS = 5
#: With fewer squarings, no sixth power overflows. So the powers that gave the count serve again.
_UNSCALED_SQUARINGS = 14
#: The polynomial is (a b + left) (a b + right) + rest + I. See tools/fit_expm.py.
_TAYLOR = json.loads((resources.files(__package__) / "taylor.json").read_text())
_SUMS: Weights = tuple(tuple(_TAYLOR[name]) for name in ("a", "b", "left", "right", "rest"))
_DEGREES = 1, 2, 3, 6
_BOTH_FACTORS: Weights = ((0.0, 1.0, 0.0, 1.0), (0.0, 0.0, 1.0, 1.0))
_PRODUCT_PLUS: Weights = ((1.0, 1.0, 1.0),)

#: Three powers and the five sums.
_ARRAYS = 8
#: Arrays of this size keep a device busy for far longer than a launch takes.
_BYTES_PER_CORE = 2**21

#: The name of a matrix alone, or those of a matrix and its derivative.
Jet = Sequence[str]


def batch_axis(arrays: dict[str, int | None], n: int, number: np.dtype) -> ChunkAxis:
    """The matrices that go through the steps together."""
    per_core = _BYTES_PER_CORE / max(n * n * number.itemsize, 1)
    return ChunkAxis("batch", arrays, most=LONGEST_AXIS, most_per_core=per_core)


def check_room_for(n: int, number: np.dtype, order: int, host: Host | Workspace) -> None:
    """Refuse a matrix that is too large even alone. A jet has `order` arrays."""
    host.check_room((n, n), number, order * (_ARRAYS + 1), "the exponential")


@lru_cache(maxsize=64)
def exponential_steps(
    n: int, number: np.dtype, are_complex: tuple[bool, ...], adjoint: bool
) -> list[Step]:
    """Write "result" for "batch" matrices: exp(a) of "matrices0", or with "matrices1" L(a, e).

    The matrices stay on the device. The host reads only how often each must be squared.
    """
    return _Exponential(n, number, are_complex, adjoint).steps()


class _Exponential:
    def __init__(
        self, n: int, number: np.dtype, are_complex: tuple[bool, ...], adjoint: bool
    ) -> None:
        self.n, self.number, self.real_dtype = n, number, np.finfo(number).dtype
        self.are_complex, self.adjoint = are_complex, adjoint
        stems = "x", "square", "cube", "rest", "right", "left", "b", "a"
        self.jets = {stem: [f"{stem}{k}" for k in range(len(are_complex))] for stem in stems}
        # The result's own array serves as one.
        self.jets["a"][-1] = "result"
        lengths = {"b": 1, "i": n, "j": n, "k": n}
        self.loops = Loops.choose(("bik", "bkj"), "bij", lengths)
        self.scalars = self.loops.scalars(lengths)
        self.is_derivative = len(are_complex) > 1

        x, square, _, rest, _, _, b, a = self.jets.values()
        self.scaled_anew = self._scalings() + self._powers(x) + self._factors(x)
        # Squaring swaps two arrays, so each of these steps comes in two forms.
        self.last_products = [self._combine([t], x, square, _PRODUCT_PLUS, [rest]) for t in (a, b)]
        self.squarings = [self._combine([b], a, a), self._combine([a], b, b)]

    def steps(self) -> list[Step]:
        n, real_dtype, threshold = self.n, self.real_dtype, _THRESHOLDS[self.real_dtype]
        matrices = [name for jet in self.jets.values() for name in jet if name != "result"]
        small: dict[str, Size] = {"sums": (n, POWERS, "batch"), "factors": ("batch", 2)}
        small |= dict.fromkeys(["halvings", "counts", "late_factors"], ("batch",))
        steps: list[Step] = [
            Scratch(dict.fromkeys(matrices, (("batch", n, n), self.number))),
            Scratch({name: (shape, real_dtype) for name, shape in small.items()}),
            Scratch({"table": (("batch",), INDEX)}),
        ]
        x: Jet = ["matrices0"]
        counting: KernelSpec = Halvings(real_dtype, threshold, _UNSCALED_SQUARINGS)
        if self.is_derivative:
            # Unscaled powers could make a large direction overflow, so the norm has the first say.
            steps += [
                self._column_sums(self.are_complex[0], "matrices0"),
                self._small(Halvings(real_dtype, threshold, 0), ("batch",), counts="halvings"),
                *self._scalings(),
            ]
            x, counting = self.jets["x"], Doublings(real_dtype, threshold)
        return [
            *steps,
            *self._powers(x),
            self._column_sums(self.number.kind == "c", x[0], "square0", "cube0"),
            self._small(counting, ("batch",)),
            # The device has work while the host prepares to wait.
            *self._factors(x),
            HostStep(
                "reads the counts of squarings, and lists the matrices for each",
                self._exponentiate,
                self.last_products[1] + self.squarings[1],
                is_reusable=True,
            ),
        ]

    def _column_sums(self, is_complex: bool, *powers: str) -> Launch:
        spec = ColumnSums(self.real_dtype, is_complex, len(powers))
        arrays = {f"power{k}": name for k, name in enumerate(powers, start=1)}
        return self._small(spec, ("batch", self.n), **arrays)

    def _scalings(self) -> list[Launch]:
        n, is_complex, launches = self.n, self.number.kind == "c", []
        for k, x in enumerate(self.jets["x"]):
            spec = Scaling(self.real_dtype, self.are_complex[k], is_complex, self.adjoint and not k)
            launches.append(self._small(spec, ("batch", n, n), matrices=f"matrices{k}", result=x))
        return launches

    def _powers(self, x: Jet) -> list[Launch]:
        square, cube = self.jets["square"], self.jets["cube"]
        return self._combine([square], x, x) + self._combine([cube], x, square)

    def _factors(self, matrix: Jet) -> list[Launch]:
        """From a matrix, its square and its cube to the factors of the last product."""
        x, square, cube, rest, right, left, b, a = self.jets.values()
        sums, powers = [a, b, left, right, rest], [matrix, square, cube]
        return [
            *self._combine(sums, cube, cube, _SUMS, powers, _DEGREES),
            *self._combine([x, square], a, b, _BOTH_FACTORS, [left, right]),
        ]

    def _exponentiate(self, host: Host) -> Iterator[Step]:
        # The one wait.
        squarings = host.fetch("counts").astype(np.int16)
        counts = set(squarings.tolist())
        most = max(counts, default=0)
        if most >= _UNSCALED_SQUARINGS and not self.is_derivative:
            # The unscaled powers may have overflowed.
            yield from self.scaled_anew
        if len(counts) > 1 or most >= _MANY_SQUARINGS:
            yield from self._square_unlike(squarings, host)
            return
        # Matrices with norms so alike need no table.
        yield from self.last_products[most % 2]
        for to_go in range(most, 0, -1):
            yield from self.squarings[to_go % 2]

    def _square_unlike(self, squarings: np.ndarray, host: Host) -> Iterator[Step]:
        x, square, _, rest, _, _, b, a = self.jets.values()
        batch = len(squarings)
        # A matrix with an odd number of squarings starts in the second array.
        turns, odd, many = (a, b), squarings & 1, squarings >= _MANY_SQUARINGS
        evens, n_many = batch - int(np.count_nonzero(odd)), int(np.count_nonzero(many))
        # All matrices, those with the most squarings in front. Then all again, by parity.
        by_parity = 2 * odd + ~many if n_many else odd
        orders = [keys.argsort(kind="stable") for keys in (-squarings, by_parity)]
        host.define("table", np.concatenate(orders, dtype=INDEX), INDEX)
        excess = "excess0", "excess1"
        if n_many:
            yield Scratch(dict.fromkeys(excess, (("batch", self.n), self.number)))
        parities = range(batch, batch + evens), range(batch + evens, 2 * batch)
        for k, listed in enumerate(parities):
            yield from self._only(listed, self.last_products[k])
            if n_many and (some := listed[: np.count_nonzero(many & (odd == k))]):
                factors = {"left": x[0], "right": square[0], "addend": rest[0]}
                yield self._diagonal(some, result=turns[k][0], excess=excess[k], **factors)
        for to_go in range(int(squarings.max()), 0, -1):
            old, new = to_go % 2, 1 - to_go % 2
            source, listed = turns[old], range(np.count_nonzero(squarings >= to_go))
            yield from self._only(listed, self.squarings[old])
            if some := listed[:n_many]:
                factors = {"left": source[0], "right": source[0], "earlier": excess[old]}
                yield self._diagonal(some, result=turns[new][0], excess=excess[new], **factors)

    def _small(self, spec: KernelSpec, entries: Size, **arrays: str) -> Launch:
        # No length of a sum is given, or the size of the batch would decide how to split it.
        scalars, sizes = {"n": self.n}, {"n_entries": entries}
        return Launch(spec, entries, (), 0, arrays, scalars, sizes, is_auxiliary=True)

    def _diagonal(self, listed: range, **arrays: str) -> Launch:
        spec = Diagonal(self.real_dtype, self.number.kind == "c", "earlier" in arrays)
        launch = self._small(spec, (len(listed), self.n), **arrays)
        launch.scalars["first"] = listed.start
        return launch

    def _combine(
        self,
        results: Sequence[Jet],
        left: Jet,
        right: Jet,
        weights: Weights = PRODUCT,
        addends: Sequence[Jet] = (),
        degrees: tuple[int, ...] = (),
    ) -> list[Launch]:
        """Write weighted sums of a product, for all matrices."""
        n, count, is_complex = self.n, self.loops.count("b"), self.number.kind == "c"
        scalars = self.scalars | {"is_listed": 0, "first": 0}
        sizes = {count: (self.scalars[count], "batch")}
        launches = []
        for order in range(len(left)):
            if order:
                weights = tuple((0.0, *row[1:]) for row in weights)
            arrays = {"left0": left[0], "right0": right[order]}
            arrays |= {"left1": left[order], "right1": right[0]} if order else {}
            for name, jets in (("addend", addends), ("result", results)):
                arrays |= {f"{name}{k}": jet[order] for k, jet in enumerate(jets)}
            spec = Combination(self.real_dtype, self.loops, is_complex, order + 1, weights, degrees)
            weight = 8 if is_complex else 2
            launches.append(Launch(spec, ("batch", n, n), (n,), weight, arrays, scalars, sizes))
        return launches

    def _only(self, listed: range, launches: list[Launch]) -> Iterator[Launch]:
        """The launches for the matrices at these places in the table."""
        count = self.loops.count("b")
        scalars = self.scalars | {"is_listed": 1, "first": listed.start}
        scalars[count] *= len(listed)
        for each in launches if listed else ():
            yield Launch(each.spec, each.iterations, each.terms, each.weight, each.arrays, scalars)
