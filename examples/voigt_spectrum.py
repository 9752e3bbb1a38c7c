"""A spectrum of many Voigt lines, from a few dozen convolutions, checked against SciPy."""

import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import voigt_profile

import kernelgen as kg

SPACING = 0.002


def neighbours(values, grid):
    """The two grid points around each value, each with its linear weight."""
    place = np.interp(values, grid, np.arange(len(grid)))
    below = np.minimum(place.astype(int), len(grid) - 2)
    return [(below, below + 1 - place), (below + 1, place - below)]


def main(folder=Path("output"), small=False):
    folder.mkdir(exist_ok=True)
    lines, n = (200, 2**13) if small else (100_000, 2**17)
    random, axis = np.random.default_rng(0), SPACING * np.arange(n)
    centres, strengths = random.uniform(0, axis[-1], lines), random.lognormal(0, 2, lines)
    # Full widths at half maximum.
    gauss, lorentz = random.uniform(0.04, 0.08, lines), random.uniform(0.02, 0.1, lines)
    gauss_grid, lorentz_grid = np.geomspace(0.04, 0.08, 8), np.geomspace(0.02, 0.1, 16)

    # The convolution is circular, so the rows are twice as long as the spectrum.
    rows = np.zeros((len(gauss_grid), len(lorentz_grid), 2 * n))
    for (i, a), (j, b), (k, c) in itertools.product(
        neighbours(gauss, gauss_grid), neighbours(lorentz, lorentz_grid), neighbours(centres, axis)
    ):
        np.add.at(rows, (i, j, k), strengths * a * b * c / SPACING)
    broaden = kg.Convolution("exp(-(pi*x*wG)**2 / (4*log(2)) - pi*x*wL)")
    spectrum = broaden(rows, SPACING, wG=gauss_grid[:, None], wL=lorentz_grid)[:n]

    points = slice(n // 2, n // 2 + 2000, 10)
    sigma = gauss / np.sqrt(8 * np.log(2))
    exact = [voigt_profile(x - centres, sigma, lorentz / 2) @ strengths for x in axis[points]]
    error = np.abs(spectrum[points] - exact).max() / np.max(exact)
    print(f"{lines:,} lines on {n:,} points differ from SciPy's profiles by {error:.1e}")
    assert error < 3e-3

    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    window = slice(points.start, points.stop)
    axes.plot(axis[window], spectrum[window], label="convolution")
    axes.plot(axis[points], exact, ".", label="scipy.special.voigt_profile")
    axes.set(xlabel="wavenumber", ylabel="absorbance")
    axes.legend()
    figure.savefig(folder / "voigt_spectrum.png")
    print(f"wrote {folder / 'voigt_spectrum.png'}")


if __name__ == "__main__":
    main()
