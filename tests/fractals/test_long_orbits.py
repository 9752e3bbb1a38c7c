"""Orbits that draw pixels together, and orbits that are followed in rounds."""

import mpmath
import numpy as np
import pytest

import kernelgen as kg
from kernelgen.fractals import rounds


def exact_counts(step, view):
    def count(row, column):
        rows, columns = view.shape
        offset = mpmath.mpc(column - (columns - 1) / 2, (rows - 1) / 2 - row)
        z = mpmath.mpc(*map(str, view.center)) + offset * mpmath.mpf(str(view.width)) / columns
        for n in range(2000):
            if abs(z) > 2:
                return n
            z = step(z)
        return 2000

    with mpmath.workdps(60):
        return np.array([count(*pixel) for pixel in np.ndindex(view.shape)]).reshape(view.shape)


@pytest.mark.parametrize(
    ("power", "center", "width", "dtype"),
    [
        (2, 0, "1e-8", "float64"),
        (2, 0, "1e-4", "float32"),
        # One step before the critical point.
        (2, ("0.70710678118654752", "-0.70710678118654752"), "1e-8", "float64"),
        (6, 0, "1e-3", "float64"),
    ],
)
def test_a_julia_set_about_its_critical_point(power, center, width, dtype):
    view = kg.View(center, width, (16, 16))
    counts = kg.EscapeTime(f"z**{power} + k", start="c", dtype=dtype)(view, 2000, k=1j)
    assert np.mean(counts == exact_counts(lambda z: z**power + 1j, view)) > 0.98


def test_merged_pixels_are_refused_where_no_perturbation_serves():
    cosine = kg.EscapeTime("k*cos(z)", start="c", radius=50)
    with pytest.raises(kg.FormulaError, match="orbits that come closer than float64 resolves"):
        # The orbit of the critical point is chaotic.
        cosine(kg.View(0, "1e-8", (16, 16)), k=4.0)
    assert len(np.unique(cosine(kg.View(0, 4, (16, 16)), k=4.0))) > 3


@pytest.mark.parametrize(("width", "k"), [(3, 1j), (0.01, 1j), ("1e-8", -0.5 + 0j)])
def test_a_view_that_floats_resolve_is_not_perturbed(width, k):
    julia = kg.EscapeTime("z**2 + k", start="c")
    kernel = julia.reference_kernel(kg.View(0, width, (500, 500)), k=k).default_entrypoint
    assert "reference" not in kernel.arg_dict


@pytest.fixture
def short_rounds(monkeypatch, launches):
    """A function that makes rounds short, and gives the list of the later launches."""

    def shorten():
        monkeypatch.setattr(rounds, "steps_in_a_round", lambda work: 101)
        launches.clear()
        return launches

    return shorten


@pytest.mark.parametrize("output", ["count", "smooth", "distance"])
def test_rounds_give_what_one_launch_gives(output, place, short_rounds):
    # Beside the cusp an orbit takes about pi / sqrt(c - 1/4) steps, and is not chaotic.
    c = np.r_[0.25 + (np.pi / np.arange(5, 1100)) ** 2, 0, -1, 3, np.nan]
    mandelbrot = kg.EscapeTime("z**2 + c", start="c", **place)
    whole, steps = mandelbrot(c, 1050, output=output), short_rounds()
    np.testing.assert_allclose(mandelbrot(c, 1050, output=output), whole, rtol=1e-9)
    assert max(each.scalars["max_iter"] for each in steps) == 102


@pytest.mark.parametrize("output", ["count", "smooth", "distance"])
def test_an_orbit_that_repeats_itself_stops(output, device, launches):
    # In the cardioid, in bulbs of period 2 and 3, and outside.
    c, most = [0.1 + 0.2j, -1.1 + 0.1j, -0.12 + 0.7j, 1], 2 * 10**9
    values = kg.EscapeTime("z**2 + c", start="c", device=device)(c, most, output=output)
    assert values[:3].tolist() == [0 if output == "distance" else most] * 3 and 0 < values[3] < 5
    assert len(launches) < 6


def test_rounds_over_views_and_images(short_rounds):
    julia, view = kg.EscapeTime("z**2 + k", start="c"), kg.View(0, 1, (5, 7))
    k = [0.25002, 0.2501, 0.2]
    whole, steps = julia(view, 1050, k=k), short_rounds()
    assert np.array_equal(julia(view, 1050, k=k), whole)
    assert len(steps) > 10
