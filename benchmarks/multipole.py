"""FMM against other multipole codes, and against its own size and tolerance.

python -m benchmarks.multipole race DEVICE [PATTERN]   # PEER_PYTHON names the peers' Python
python -m benchmarks.multipole rates DEVICE
python -m benchmarks.multipole first DEVICE [SHAPE]
python -m benchmarks.multipole curves DEVICE >> curves.jsonl
python -m benchmarks.multipole plot curves.jsonl fmm.png
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kernelgen as kg
from benchmarks.harness import to_numpy
from benchmarks.peers import multipoles

N, SAMPLE = 10**6, 2000
SHAPES = "cube", "sphere", "Plummer"
COULOMB = kg.Kernel("1/r", 3)
#: Each peer has the setting whose error is nearest to the one in the name, or one on each side.
RACES = {
    "cpu": [
        ("1/r, 1e-3", COULOMB, "float64", [("ferreus_laplace", 3), ("fmm3dpy_laplace", 0.1)]),
        ("1/r, 1e-6", COULOMB, "float64", [("ferreus_laplace", 7), ("fmm3dpy_laplace", 1e-4)]),
        ("1/r, 1e-9", COULOMB, "float64", [("ferreus_laplace", 11), ("fmm3dpy_laplace", 1e-7)]),
        (
            "Helmholtz, 1e-6",
            kg.helmholtz(3),
            "float64",
            [("fmm3dpy_helmholtz", eps) for eps in (1e-3, 1e-4)],
        ),
        ("Stokeslet, 1e-6", kg.stokeslet(3).subs(mu=1), "float64", [("fmm3dpy_stokeslet", 1e-4)]),
        ("2D Laplace, 1e-6", kg.laplace(2), "float64", [("fmm2dpy_laplace", 1e-3)]),
    ],
    "gpu": [
        ("1/r, 1e-3", COULOMB, "float32", [("jaxfmm_laplace", 4)]),
        ("1/r, 1e-6", COULOMB, "float64", [("jaxfmm_laplace", 7)]),
    ],
}


def points_of(shape, n, dim=3):
    random = np.random.default_rng(0)
    if shape == "cube":
        return random.random((n, dim))
    directions = random.standard_normal((n, dim))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    if shape == "sphere":
        return directions / 2
    return directions / np.sqrt(random.random((n, 1)) ** (-2 / 3) - 1)


class Problem:
    def __init__(self, device, G, shape, n=N, dtype="float64"):
        self.device = next(each for each in kg.devices() if device in (each.kind, each.id))
        self.xp = __import__("cupy") if self.device.id.startswith("cuda") else np
        x = points_of(shape, n, G.dim)
        if G.parameters:
            # Three wavelengths across the points.
            x, G = x / np.ptp(x, axis=0).max(), G.subs(k=multipoles.WAVE_NUMBER)
        q = np.random.default_rng(1).standard_normal((n, *G.shape[1:]))
        self.G, self.x, self.q = G, self.xp.asarray(x, dtype), self.xp.asarray(q, dtype)
        direct = kg.P2P(G, device=self.device, dtype="float64")
        self.exact = to_numpy(direct(self.x[:SAMPLE], self.x, self.q))

    def error_of(self, u):
        return np.linalg.norm(to_numpy(u[:SAMPLE]) - self.exact) / np.linalg.norm(self.exact)

    def fmm(self, tolerance):
        return kg.FMM(self.G, tolerance, device=self.device)

    def seconds(self, function, *arguments):
        def call():
            function(*arguments)
            if self.xp is not np:
                self.xp.cuda.runtime.deviceSynchronize()

        call()
        return multipoles.best_time(call, 2 if self.xp is np else 0.2)[1]

    def bound_within(self, error):
        """At the loosest tolerance, in steps of 1.5, whose measured error is at most this."""
        tightest = 1e-5 if self.x.dtype == np.float32 else 1e-12
        tolerance = min(5 * error, 1e-2)
        while True:
            bound = self.fmm(tolerance).bind(self.x, self.x)
            if (own := self.error_of(bound(self.q))) <= error or tolerance == tightest:
                return bound, tolerance, own
            tolerance = max(tolerance / max(1.5, own / error), tightest)

    def by_peer(self, name, setting):
        """Its time and its error."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "sum.npz"
            np.savez(path, x=to_numpy(self.x), q=to_numpy(self.q))
            python = os.environ.get("PEER_PYTHON", sys.executable)
            subprocess.run([python, multipoles.__file__, name, str(setting), path], check=True)
            with np.load(path) as result:
                return float(result["seconds"]), self.error_of(result["u"])


def race(device, pattern=""):
    print("| Case | Points | Peer | Peer, s | Its error | kernelgen, s | Its error | Ratio |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    kind = next(each.kind for each in kg.devices() if device in (each.kind, each.id))
    for name, G, dtype, peers in RACES[kind]:
        for shape in SHAPES:
            for peer, setting in peers:
                if not re.search(pattern, f"{name}, {shape}, {peer}, {setting:g}"):
                    continue
                problem = Problem(device, G, shape, dtype=dtype)
                theirs, error = problem.by_peer(peer, setting)
                bound, _, own = problem.bound_within(error)
                ours = problem.seconds(bound, problem.q)
                print(
                    f"| {name} | {shape} | {peer.partition('_')[0]} | {theirs:.3g} | {error:.1e} "
                    f"| {ours:.3g} | {own:.1e} | {theirs / ours:.1f}x |",
                    flush=True,
                )


def rates(device):
    print("| Error | Points | Bound, ms | Million points a second | Unbound, ms | Ratio |")
    print("|---|---|--:|--:|--:|--:|")
    for error, dtype in (1e-3, "float32"), (1e-6, "float64"), (1e-9, "float64"):
        for shape in SHAPES:
            problem = Problem(device, COULOMB, shape, dtype=dtype)
            bound, tolerance, _ = problem.bound_within(error)
            moved = 1.001 * problem.x
            kept = problem.seconds(bound, problem.q)
            anew = problem.seconds(problem.fmm(tolerance), moved, moved, problem.q)
            print(
                f"| {error:.0e}, {dtype} | {shape} | {1e3 * kept:.3g} | {N / kept / 1e6:.3g} "
                f"| {1e3 * anew:.3g} | {anew / kept:.2f} |",
                flush=True,
            )


def curves(device):
    """Also the peak of the host's memory in a call, which on a CPU is all that it takes."""
    for n in np.geomspace(1e3, 1e7, 9).round().astype(int).tolist():
        problem = Problem(device, COULOMB, "cube", n)
        x, q, op = problem.x, problem.q, problem.fmm(1e-6)
        row = {"device": problem.device.name, "points": n}
        row["FMM, bound"] = problem.seconds(op.bind(x, x), q)
        if n < (2e5 if problem.xp is np else 2e6):
            row["P2P"] = problem.seconds(kg.P2P(COULOMB, device=problem.device), x, x, q)
        if n >= N and problem.xp is np:
            tracemalloc.start()
            op(x, x, q)
            row["bytes a point"] = tracemalloc.get_traced_memory()[1] / n
            tracemalloc.stop()
        print(json.dumps(row), flush=True)
    for shape in SHAPES if problem.xp is np else ():
        problem = Problem(device, COULOMB, shape, 10**5)
        for tolerance in np.geomspace(1e-2, 1e-12, 6).tolist():
            u = problem.fmm(tolerance)(problem.x, problem.x, problem.q)
            print(
                json.dumps({"shape": shape, "tolerance": tolerance, "error": problem.error_of(u)})
            )


def first(device, shape="cube"):
    """Run it with an empty KERNELGEN_CACHE_DIR."""
    G = kg.Kernel("exp(-2*r)/sqrt(r**2 + 1e-4)", 3)
    x, q = points_of(shape, N), np.random.default_rng(1).standard_normal(N)
    start = time.perf_counter()
    kg.FMM(G, 1e-6, device=device)(x, x, q)
    print(f"{time.perf_counter() - start:.1f} s")


def plot(source, picture):
    rows = [json.loads(line) for line in Path(source).read_text().splitlines()]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    times, errors = figure.subplots(1, 2)
    for k, device in enumerate(dict.fromkeys(row["device"] for row in rows if "device" in row)):
        for method, style in ("FMM, bound", "o-"), ("P2P", ":"):
            own = [
                (r["points"], r[method]) for r in rows if r.get("device") == device and method in r
            ]
            label = f"{method}, {' '.join(device.replace(',', '').split()[:2])}"
            times.loglog(*zip(*own, strict=True), style, color=f"C{k}", label=label)
    times.set(xlabel="points", ylabel="seconds", title="1/r in a cube, to 1e-6")
    for shape in SHAPES:
        own = [(row["tolerance"], row["error"]) for row in rows if row.get("shape") == shape]
        errors.loglog(*zip(*own, strict=True), "o-", label=shape)
    errors.loglog([1e-12, 1e-2], [1e-12, 1e-2], ":", color="black", label="the tolerance")
    errors.set(xlabel="tolerance", ylabel="relative error", title="1/r at 100,000 points")
    times.legend(loc="lower right", fontsize="small")
    errors.legend()
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    commands = {"race": race, "rates": rates, "curves": curves, "first": first, "plot": plot}
    commands[sys.argv[1]](*sys.argv[2:])
