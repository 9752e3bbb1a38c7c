"""Orbits that end at a condition, the final z, and several outputs from one pass."""

import pickle

import numpy as np
import pytest
import sympy as sp

import kernelgen as kg
from kernelgen.fractals import rounds

NEWTON = "z - (z**3 - 1)/(3*z**2)"
SETTLED = "Abs(z - previous) < 1e-9"
POINTS = np.add.outer(1j * np.linspace(-1.3, 1.2, 13), np.linspace(-2.1, 1.1, 19))


def followed(step, z, max_iter, radius, until=lambda z, previous: False):
    """The count and the last point of one orbit."""
    previous = np.nan
    for n in range(max_iter):
        if abs(z) > radius or until(z, previous):
            return n, z
        z, previous = step(z), z
    return max_iter, z


def settled(z, previous):
    return abs(z - previous) < 1e-9


def test_newtons_method_finds_the_roots(place):
    newton = kg.EscapeTime(NEWTON, start="c", radius=1e9, until=SETTLED, **place)
    count, z = newton(POINTS, output=["count", "z"])
    expected = [
        followed(lambda z: z - (z**3 - 1) / (3 * z**2), c, 1000, 1e9, settled) for c in POINTS.flat
    ]
    assert count.ravel().tolist() == [n for n, _ in expected]
    np.testing.assert_allclose(z.ravel(), [root for _, root in expected], atol=1e-14)
    np.testing.assert_allclose(z**3, 1, atol=1e-14)


def test_a_nova_fractal_escapes_converges_or_runs_out():
    nova = kg.EscapeTime(f"{NEWTON} + c", "1", 10, until="Abs(z - previous) < tolerance")
    count, z = nova(POINTS, 40, output=("count", "z"), tolerance=1e-9)
    expected = [
        followed(lambda z, c=c: z - (z**3 - 1) / (3 * z**2) + c, 1, 40, 10, settled)
        for c in POINTS.flat
    ]
    assert count.ravel().tolist() == [n for n, _ in expected]
    np.testing.assert_allclose(z.ravel(), [last for _, last in expected], rtol=1e-5)
    assert (abs(z) > 10).any() and (count == 40).any() and (count[abs(z) < 10] < 40).any()


def test_the_smooth_count_of_a_converging_orbit():
    # z_n is c^(2^n), which crosses the tolerance at n = log2(log(tolerance) / log(c)).
    c = np.linspace(0.1, 0.9, 40)
    smooth = kg.EscapeTime("z**2", "c", until="Abs(z) < 1e-6")(c, output="smooth")
    np.testing.assert_allclose(smooth, np.log2(np.log(1e-6) / np.log(c)), atol=2e-3)
    # |z_n - z_(n-1)| is |c| / 2^n, so it crosses the tolerance at n = log2(|c| / tolerance).
    c = np.linspace(0.1, 1.9, 40)
    halving = kg.EscapeTime("z/2", "c", until="Abs(z - previous) < 1e-3")
    smooth, count = halving(c, output=["smooth", "count"])
    np.testing.assert_allclose(smooth, np.log2(c / 1e-3), atol=0.02)
    assert (count == np.ceil(smooth)).all()


def test_a_condition_leaves_the_orbits_that_escape_alone():
    trapped = kg.EscapeTime("z**2 + c", "c", until="Abs(z) < 0.01 or re(c) > 3")
    smooth = trapped([0.5, 0.001, -1, 0.2], 50, output="smooth")
    plain = kg.EscapeTime("z**2 + c", "c")(0.5, 50, output="smooth")
    assert smooth.tolist() == [pytest.approx(plain), 0, 1, 50]


@pytest.mark.parametrize("outputs", [["z", "count"], ["distance", "z", "smooth", "count"]])
def test_each_output_of_a_list_is_what_it_is_alone(outputs, device):
    f = kg.EscapeTime("z**2 + c", device=device)
    results = dict(zip(outputs, f(POINTS, 24, output=outputs), strict=True))
    expected = [followed(lambda z, c=c: z * z + c, 0, 24, 2) for c in POINTS.flat]
    assert results.pop("count").ravel().tolist() == [n for n, _ in expected]
    np.testing.assert_allclose(results.pop("z").ravel(), [z for _, z in expected], atol=1e-9)
    for name, values in results.items():
        np.testing.assert_allclose(values, f(POINTS, 24, output=name), rtol=1e-9)


def test_a_distance_in_pixels_of_a_turned_view():
    view = kg.View(-2.5, 0.3, (3, 3), rotation=90, flip=True)
    distance, pixels = kg.EscapeTime("z**2 + c")(view, output=["distance", "pixel_distance"])
    points = -2.5 + 0.1 * np.add.outer([1, 0, -1], [-1j, 0, 1j])
    np.testing.assert_allclose(distance, kg.EscapeTime("z**2 + c")(points, output="distance"))
    np.testing.assert_allclose(pixels, distance / 0.1)


def test_rounds_keep_the_previous_point(monkeypatch):
    monkeypatch.setattr(rounds, "steps_in_a_round", lambda work: 101)
    c = np.linspace(0.9, 0.999, 30)
    decay = kg.EscapeTime("c*z", "1", until=SETTLED)
    z, smooth = decay(c, 3000, output=["z", "smooth"])
    crossing = np.minimum(1 + np.log(1e-9 / (1 - c)) / np.log(c), 3000)
    np.testing.assert_allclose(smooth, crossing, atol=1e-3)
    np.testing.assert_allclose(z, c ** np.ceil(crossing), rtol=1e-9)


def test_a_condition_in_sympy_is_pickled_and_shown():
    z = sp.Symbol("z")
    f = pickle.loads(pickle.dumps(kg.EscapeTime(z / 2, "c", until=sp.Abs(z) < 0.25)))
    assert f([1, 0.1]).tolist() == [3, 0]
    assert "until='Abs(z) < 0.25'" in repr(f)


def test_a_parameter_called_previous_keeps_its_meaning():
    f = kg.EscapeTime("z*previous", "1", until="Abs(z) < Abs(previous)**3")
    assert f([0], previous=0.5).tolist() == [4]


@pytest.mark.parametrize(
    ("options", "output", "message"),
    [
        ({"until": "Abs(z)"}, "count", "condition"),
        ({"until": 1e-9}, "count", "condition"),
        ({"until": "z < 1"}, "count", "real values"),
        ({"until": SETTLED}, "distance", "until"),
        ({}, "pixel_distance", "View"),
        ({}, [], "output must be"),
        ({}, ["z", "z"], "twice"),
    ],
)
def test_what_cannot_be_served_is_refused(options, output, message):
    with pytest.raises(kg.KernelgenError, match=message):
        kg.EscapeTime("z**2 + c", **options)(POINTS, output=output)
