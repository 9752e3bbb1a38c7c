"""Find a displaced atom from a rocking curve of electron diffraction, by its gradient."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

import kernelgen as kg

ATOM = 4
SHIFT = np.array([0.012, -0.008, 0.015])


def main(folder=Path("output"), small=False):
    folder.mkdir(exist_ok=True)
    ideal = kg.bloch.Crystal.from_cif(Path(__file__).with_name("gaas.cif"))
    # A pattern barely sees a shift along its beam, so the crystal is seen from two sides.
    angles = np.linspace(-2, 2, 3 if small else 9)
    tilts = Rotation.from_euler("x", angles[:, None], degrees=True).as_matrix()
    orientations = np.stack([tilts, tilts @ np.roll(np.eye(3), 1, axis=0)])

    def pattern(shift):
        positions = ideal.positions.copy()
        positions[ATOM] += shift
        return kg.bloch.diffract(
            ideal.replace(positions=positions),
            energy=200e3,
            orientation=orientations,
            thickness=100,
            g_max=0.8 if small else 1.2,
            sg_max=0.06,
        )

    measured, errors = pattern(SHIFT).intensities, []

    def misfit(shift):
        model = pattern(shift)
        residual = 1e2 * (model.intensities - measured)
        errors.append(np.linalg.norm((shift - SHIFT) @ ideal.cell))
        return np.sum(residual**2), model.gradient(2e2 * residual).positions[ATOM]

    found = minimize(misfit, np.zeros(3), jac=True, method="L-BFGS-B", bounds=[(-0.03, 0.03)] * 3)
    print(f"true shift {SHIFT}, found {found.x.round(6)} in {found.nfev} evaluations")
    assert np.abs(found.x - SHIFT).max() < 1e-4

    figure = Figure(figsize=(9, 4), layout="constrained")
    curve, progress = figure.subplots(1, 2)
    # Draw the beam that the shift changes most, relative to its strength.
    change = np.abs(measured - pattern(0).intensities)[0].max(axis=(0, 1))
    beam = np.argmax(change / (measured[0].max(axis=(0, 1)) + 0.01))
    for label, shift, style in [("ideal", 0, ":"), ("measured", SHIFT, "o"), ("fit", found.x, "-")]:
        curve.plot(angles, pattern(shift).intensities[0, :, 0, beam], style, label=label)
    curve.set(xlabel="tilt (degrees)", ylabel=f"intensity of the beam {pattern(0).hkl[beam]}")
    curve.legend()
    progress.semilogy(errors)
    progress.set(xlabel="evaluation", ylabel="error of the position (Å)")
    figure.savefig(folder / "displaced_atom.png")
    print(f"wrote {folder / 'displaced_atom.png'}")


if __name__ == "__main__":
    main()
