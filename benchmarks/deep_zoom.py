"""Deep zooms of the Mandelbrot set at the places in some location files, against Fractalshades.

python -m benchmarks.deep_zoom DEVICE SIZE FILE...   # PEER_PYTHON names the peer's Python

Without PEER_PYTHON, only kernelgen is timed. Counts are checked against plain gmpy2 iteration.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import kernelgen as kg
from benchmarks.harness import best_times
from kernelgen.fractals.zoom.references import precise, tables

PEER = Path(__file__).parent / "peers" / "fractalshades_zoom.py"


def digits_for(view):
    return 30 - view.width.adjusted()


def exact_counts(view, max_iter, pixels, has_endpoints=False):
    """With `has_endpoints`, the outer pixels lie on the view's edges, as Fractalshades has them."""
    import gmpy2

    (rows, columns), counts = view.shape, []
    with gmpy2.context(precision=int(3.33 * digits_for(view))):
        x, y, width = (gmpy2.mpfr(str(each)) for each in (*view.center, view.width))
        across = width / (columns - has_endpoints)
        down = width * rows / columns / (rows - has_endpoints)
        for i, j in pixels.tolist():
            c = gmpy2.mpc(x + (j - (columns - 1) / 2) * across, y - (i - (rows - 1) / 2) * down)
            z, n = gmpy2.mpc(0), 0
            while n < max_iter and abs(complex(z)) <= 2:
                z, n = z * z + c, n + 1
            counts.append(n)
    return np.array(counts)


def run_peer(view, max_iter):
    with tempfile.TemporaryDirectory() as folder:
        path, numbers = Path(folder) / "view.npz", [str(x) for x in (*view.center, view.width)]
        np.savez(
            path, numbers=numbers, shape=view.shape, digits=digits_for(view), max_iter=max_iter
        )
        subprocess.run([os.environ["PEER_PYTHON"], PEER, path], check=True, capture_output=True)
        return dict(np.load(path))


def row_for(path, f, shape, samples):
    place = kg.Location.from_file(path)
    view = kg.View(place.center, place.view(shape).width, shape)

    def warm():
        return f(view, place.max_iter, progress=False)

    def whole():
        precise._kept.clear()
        tables._kept.clear()
        return warm()

    counts, pixels = warm(), np.random.default_rng(0).integers(shape, size=(samples, 2))

    def agreement(counts, *layout):
        right = counts[*pixels.T] == exact_counts(view, place.max_iter, pixels, *layout)
        return f"{right.mean():.1%}"

    ours = best_times((warm, whole), "cpu", 1)
    cells = [Path(path).stem, *(f"{each:.3g}" for each in ours)]
    cells.append(agreement(counts) if samples else "")
    if "PEER_PYTHON" in os.environ:
        peer = run_peer(view, place.max_iter)
        cells += [
            f"{peer[k]:.3g} | {peer[k] / t:.1f}x"
            for k, t in zip(("warm", "whole"), ours, strict=True)
        ]
        cells.append(agreement(peer["counts"], True) if samples else "")
    return cells


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.deep_zoom", description=__doc__)
    parser.add_argument("device")
    parser.add_argument("size", help="as in 1920x1080")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--samples", type=int, default=200, help="the pixels to check")
    options = parser.parse_args()
    f = kg.EscapeTime("z**2 + c", device=options.device)
    shape = tuple(map(int, reversed(options.size.split("x"))))
    print("| Place | Warm, s | Whole | Right | Peer, warm | Ratio | Peer, whole | Ratio | Right |")
    for path in options.files:
        print(f"| {' | '.join(row_for(path, f, shape, options.samples))} |", flush=True)


if __name__ == "__main__":
    main()
