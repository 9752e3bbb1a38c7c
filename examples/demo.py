"""The potential and force of 20,000 charges, checked against NumPy, and a fractal picture."""

import time
from pathlib import Path

import matplotlib.image
import numpy as np

import kernelgen as kg


def numpy_fields(points, charges, rows):
    d = points[rows, None] - points
    r = np.linalg.norm(d, axis=2)
    r[r == 0] = np.inf
    return (1 / r) @ charges / (4 * np.pi), -np.einsum("ijk,ij->ik", d, charges / r**3) / (
        4 * np.pi
    )


def particles(n):
    random = np.random.default_rng(0)
    points, charges = random.random((n, 3)), random.random(n)

    G = kg.laplace(3)
    fields = kg.P2P([G, G.gradient()])
    fields(points, points, charges)  # the first call builds the kernel
    start = time.perf_counter()
    potential, gradient = fields(points, points, charges)
    seconds = time.perf_counter() - start
    force = -charges[:, None] * gradient
    print(
        f"{n:,} particles: potential and force in {1e3 * seconds:.0f} ms, "
        f"{n * n / seconds / 1e9:.2f} billion pairs a second"
    )

    rows = np.arange(0, n, 100)
    exact_potential, exact_gradient = numpy_fields(points, charges, rows)
    for name, result, exact in (
        ("potential", potential, exact_potential),
        ("force", force, -charges[rows, None] * exact_gradient),
    ):
        error = np.linalg.norm(result[rows] - exact) / np.linalg.norm(exact)
        print(f"  the {name} at {len(rows)} of them differs from NumPy's by {error:.1e}")
        assert error < 1e-13


def fractal(path, shape):
    view = kg.View(center=("-0.7453", "0.1127"), width="0.0065", shape=shape)
    counts = kg.EscapeTime("z**2 + c")(view, max_iter=1000)
    matplotlib.image.imsave(path, np.log(counts), cmap="magma_r")
    print(f"wrote {path}")


def main(folder=Path("output"), small=False):
    folder.mkdir(exist_ok=True)
    particles(1000 if small else 20_000)
    fractal(folder / "mandelbrot.png", (72, 128) if small else (720, 1280))


if __name__ == "__main__":
    main()
