"""Race twenty varied formulas in 3D, against KeOps on a GPU and against Numba on a CPU.

Prints each ratio of the peer's time to kernelgen's, and then their median and the worst.
"""

import argparse
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context

import numpy as np
import sympy as sp

import kernelgen as kg
from benchmarks.cases.sums import CHECKED, PEER_TOLERANCE, TOLERANCE
from benchmarks.harness import Race, check_close, measure, to_numpy


@dataclass
class Formula:
    title: str
    #: The name of the peers' functions.
    name: str
    text: str | list
    parameters: dict = field(default_factory=dict)
    source_data: dict = field(default_factory=dict)

    @property
    def kernel(self):
        return kg.Kernel(self.text, 3, source_data=self.source_data)

    def inputs(self, dtype, n):
        """Targets, sources and strengths in the unit cube, and the sources' data."""
        random = np.random.default_rng(0)
        x, y, q = (random.random(shape).astype(dtype) for shape in ((n, 3), (n, 3), n))
        data = {
            name: random.uniform(0.1, 0.5, (n, width) if width > 1 else n).astype(dtype)
            for name, width in self.source_data.items()
        }
        return x, y, q, data

    def exact(self, x, y, q, data):
        """The sums at the first targets, by NumPy in float64."""
        x, y = x[:CHECKED, None].astype(float), y.astype(float)
        values = {"r": np.linalg.norm(x - y, axis=2)}
        values |= {name: float(q.dtype.type(value)) for name, value in self.parameters.items()}
        for name, array in {"x": x, "y": y, "d": x - y, **data}.items():
            array = array.astype(float)
            is_vector = array.ndim > 1
            values |= (
                {f"{name}{k}": array[..., k] for k in range(3)} if is_vector else {name: array}
            )
        entries = list(sp.Matrix([self.kernel.expression]))
        terms = sp.lambdify(list(map(sp.Symbol, values)), entries, "numpy")(*values.values())
        return np.column_stack([term @ q.astype(float) for term in terms])


DOT = "(x0*y0 + x1*y1 + x2*y2)"
FORMULAS = [
    Formula("Cauchy", "cauchy", "1/(1 + r**2)"),
    Formula("multiquadric", "multiquadric", "sqrt(r**2 + c**2)", {"c": 0.25}),
    Formula(
        "Laplace with gradient",
        "laplace_with_gradient",
        ["1/(4*pi*r)", *(f"-d{k}/(4*pi*r**3)" for k in range(3))],
    ),
    Formula(
        "softened gravity",
        "gravity",
        [f"-d{k}/(r**2 + eps**2)**(3/2)" for k in range(3)],
        {"eps": 0.05},
    ),
    Formula("dipoles", "dipoles", "(d0*p0 + d1*p1 + d2*p2)/r**3", source_data={"p": 3}),
    Formula(
        "Lennard-Jones",
        "lennard_jones",
        "4*eps*((sigma/r)**12 - (sigma/r)**6)",
        {"eps": 0.5, "sigma": 0.0625},
    ),
    Formula("Wendland", "wendland", "Max(1 - r/h, 0)**4 * (1 + 4*r/h)", {"h": 0.7}),
    Formula(
        "cubic spline",
        "cubic_spline",
        "Piecewise((1 - 3/2*(r/h)**2 + 3/4*(r/h)**3, r < h), ((2 - r/h)**3/4, r < 2*h), (0, True))",
        {"h": 0.4},
    ),
    Formula("polynomial", "polynomial", f"({DOT} + c)**3", {"c": 0.5}),
    Formula("Gaussian", "gaussian", "exp(-r**2/(2*sigma**2))", {"sigma": 0.3}),
    Formula("Gaussians of many widths", "blobs", "exp(-r**2/w**2)/w**3", source_data={"w": 1}),
    Formula("Matern 3/2", "matern", "(1 + sqrt(3)*r/l) * exp(-sqrt(3)*r/l)", {"l": 0.4}),
    Formula("Yukawa", "yukawa", "exp(-k*r)/r", {"k": 2.0}),
    Formula("Morse", "morse", "(1 - exp(-a*(r - b)))**2", {"a": 3.0, "b": 0.3}),
    Formula("thin plate", "thin_plate", "r**2 * log(r)"),
    Formula("damped logarithm", "damped_log", "log(1 + r**2) * exp(-r)"),
    Formula(
        "rational quadratic",
        "rational_quadratic",
        "(1 + r**2/(2*a*l**2))**(-a)",
        {"a": 1.3, "l": 0.4},
    ),
    Formula("sigmoid", "sigmoid", f"tanh(a*{DOT} + c)", {"a": 1.5, "c": -0.2}),
    Formula("standing wave", "standing_wave", "sin(k*r)/r", {"k": 5.0}),
    Formula("periodic", "periodic", "exp(-2*sin(pi*r/p)**2/l**2)", {"p": 0.7, "l": 0.9}),
]


def prepare(formula, dtype, n, device):
    x, y, q, data = formula.inputs(dtype, n)
    expected = formula.exact(x, y, q, data)

    def check(ours, peer):
        check_close(ours[:CHECKED], expected, TOLERANCE[dtype], "kernelgen")
        check_close(peer[:CHECKED], expected, PEER_TOLERANCE[dtype], "the peer")

    arrays = x, y, q, *data.values()
    if device == "gpu":
        import cupy
        import torch

        from benchmarks.peers import keops_formulas

        tensors = [torch.from_numpy(array).cuda() for array in arrays]
        peer = partial(getattr(keops_formulas, formula.name), *tensors, **formula.parameters)
        x, y, q = map(cupy.asarray, (x, y, q))
        data = {name: cupy.asarray(array) for name, array in data.items()}
    else:
        from benchmarks.peers import numba_formulas

        columns = [np.ascontiguousarray(c) for array in arrays for c in np.atleast_2d(array.T)]
        parameters = map(q.dtype.type, formula.parameters.values())
        peer = partial(getattr(numba_formulas, formula.name), *columns, *parameters)
    operator = kg.P2P(formula.kernel, device=None if device == "gpu" else device)
    return Race(partial(operator, x, y, q, **data, **formula.parameters), peer, check, n * n)


def _build(case):
    race = prepare(*case)
    to_numpy([race.ours(), race.peer()])


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.formulas", description=__doc__)
    parser.add_argument("device", help='"gpu", or a CPU device such as "native"')
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--dtype", choices=TOLERANCE, help="by default both, but float32 on a GPU")
    parser.add_argument("--seconds", type=float, default=1, help="time to spend on each case")
    options = parser.parse_args()

    kind = "gpu" if options.device == "gpu" else "cpu"
    dtypes = [options.dtype] if options.dtype else ["float32"] if kind == "gpu" else TOLERANCE
    cases = [
        (formula, dtype, 270_000 if kind == "gpu" else 8192, options.device)
        for dtype in dtypes
        for formula in FORMULAS
        if re.search(options.pattern, formula.title)
    ]
    if kind == "gpu":
        # Both sides keep their builds on disk. KeOps sets itself up in its first one.
        _build(cases[0])
        with ProcessPoolExecutor(min(os.cpu_count(), 10), get_context("spawn")) as pool:
            list(pool.map(_build, cases[1:]))

    print("| Formula | Precision | kernelgen, ms | Peer, ms | Ratio |\n|---|---|--:|--:|--:|")
    ratios, failed = {}, False
    for formula, dtype, *rest in cases:
        try:
            ours, peer = measure(prepare(formula, dtype, *rest), kind, options.seconds)
        except AssertionError as error:
            print(f"WRONG {formula.title}, {dtype}: {error}", file=sys.stderr)
            failed = True
            continue
        ratios[f"{formula.title}, {dtype}"] = peer / ours
        times = f"{1e3 * ours:.4g} | {1e3 * peer:.4g}"
        print(f"| {formula.title} | {dtype} | {times} | {peer / ours:.2f}x |", flush=True)
    if ratios:
        worst = min(ratios, key=ratios.get)
        print(
            f"\nmedian {np.median([*ratios.values()]):.2f}x, worst {ratios[worst]:.2f}x ({worst})"
        )
    return failed


if __name__ == "__main__":
    sys.exit(main())
