"""Smooth counts, distances, batches and tiles, against known values and NumPy."""

import mpmath
import numpy as np
import pyopencl.array as cl_array
import pytest

import kernelgen as kg
from kernelgen.fractals import rounds
from kernelgen.runtime.backend import Backend

SHIP = "(Abs(re(z)) + I*Abs(im(z)))**2 + c"


def far_out(step, c, z=0):
    """The first n with |z_n| > 1e40, and that |z_n|."""
    z = mpmath.mpc(z)
    for n in range(1000):
        if abs(z) > 1e40:
            return n, abs(z)
        z = step(z, mpmath.mpc(c))
    raise AssertionError("the orbit is bounded")


def smooth_count(step, degree, c):
    n, size = far_out(step, c)
    return float(n + 1 - mpmath.log(mpmath.log(size), degree))


def test_counts_near_the_parabolic_points(device):
    f, e = kg.EscapeTime("z**2 + c", device=device), 10.0 ** -np.arange(5)
    assert f(-1.25 - e**2 + e * 1j, max_iter=20000).tolist() == [1, 18, 159, 1586, 15731]
    assert f([0.25 + 1e-6], max_iter=20000) == 3140


def test_the_burning_ship_is_the_right_way_up(device):
    column = kg.EscapeTime(SHIP, device=device)(kg.View(0, 1, (3, 1)), max_iter=50)
    assert column.ravel().tolist() == [3, 50, 50]


def test_each_image_has_its_own_degree_and_symmetry(place, random):
    c = random.uniform(0.6, 1.1, 200) * np.exp(2j * np.pi * random.random(200))
    f = kg.EscapeTime("z**p + c", **place)
    turned = c * np.exp(2j * np.pi / 5)
    sixth, fifth, real = f([c, turned], max_iter=20, output="smooth", p=[6, 5, 2.5])
    assert np.allclose(sixth[0], sixth[1])
    assert not np.allclose(fifth[0], fifth[1])
    escaped = np.flatnonzero(real[0] < 15)[:9]
    expected = [smooth_count(lambda z, c: z**2.5 + c, 2.5, point) for point in c[escaped]]
    assert len(expected) == 9
    assert np.allclose(real[0, escaped], expected, rtol=1e-10)


@pytest.mark.parametrize(("degree", "precision"), [(3, "float64"), (8, "float32")])
def test_the_smooth_count_does_not_move_with_the_radius(degree, precision, device):
    points = [1, 1.2j, -0.9 + 0.9j, 300]
    expected = [smooth_count(lambda z, c: z**degree + c, degree, c) for c in points]
    for radius in (2, 1e2, 1e6, 1e20):
        f = kg.EscapeTime(f"z**{degree} + c", radius=radius, device=device, dtype=precision)
        values = f([*points, 0], max_iter=77, output="smooth")
        assert values.dtype == precision
        assert values == pytest.approx([*expected, 77], rel=1e-5)


@pytest.mark.parametrize(
    ("formula", "start", "radius", "line"),
    [("5*c*z*(1 - z)", "1/2", 10, (0.85, 3)), ("c*sinh(z)", "1", 5, (0.9, 3))],
)
def test_the_smooth_count_has_no_steps(formula, start, radius, line):
    values = kg.EscapeTime(formula, start, radius)(np.linspace(*line, 20000), output="smooth")
    assert np.ptp(values) > 1.5
    assert abs(np.diff(values)).max() < 0.01


def test_the_distance_at_the_tip(place):
    distances = kg.EscapeTime("z**2 + c", **place)([-2.001, -1, np.nan], output="distance")
    assert distances == pytest.approx([0.0039965, 0, 0], abs=5e-8)


def test_the_distance_uses_a_jacobian_where_it_must(device):
    def step(z, c):
        return mpmath.mpc(abs(z.real), abs(z.imag)) ** 2 + c

    def log_potential(x, y):
        n, size = far_out(step, mpmath.mpc(x, y))
        return mpmath.log(mpmath.log(size) / 2**n)

    points = [0.5 + 0.4j, -1 + 0.3j, -1.9 - 0.2j]
    with mpmath.workdps(40):
        slopes = [
            [mpmath.diff(log_potential, (c.real, c.imag), n) for n in ((1, 0), (0, 1))]
            for c in points
        ]
    expected = [float(2 / mpmath.hypot(*slope)) for slope in slopes]
    distances = kg.EscapeTime(SHIP, device=device)(points, output="distance")
    assert distances == pytest.approx(expected, rel=1e-9)


def test_tiles_give_the_same_bits(device, chunks_of, launches):
    f, view = kg.EscapeTime("z**2 + k", start="c", device=device), kg.View(0.1j, 3, (7, 45))
    ks = np.array([-1, 0.3 + 0.5j, -0.8 + 0.2j])
    whole = f(view, 60, k=ks)
    z = 0.1j + ((np.arange(45) - 22) - 1j * (np.arange(7) - 3)[:, None]) * 3 / 45
    assert ((whole[1] > 1) == (abs(z) <= 2) & (abs(z * z + ks[1]) <= 2)).all()
    assert f(view, 60, k=ks[:0]).shape == (0, 7, 45)

    chunks_of(16)
    assert (f(view, 60, k=ks) == whole).all()
    assert [each.iterations for each in launches] == [16, 16, 13] * 21


def test_a_long_render_goes_in_short_pieces(monkeypatch, launches):
    kg.devices()
    monkeypatch.setattr(Backend, "run", lambda *arguments: None)
    monkeypatch.setattr(rounds, "steps_in_a_round", lambda work: 10**7)
    kg.EscapeTime("z**2 + k", start="c")(kg.View(0, 1, (2, 10**5)), 10**7, k=[0j, 0j])
    assert sum(each.iterations for each in launches) == 4 * 10**5
    kg.EscapeTime("z**2 + c")(np.zeros((1, 2, 10**5)), 10**7)
    assert sum(each.iterations for each in launches) == 6 * 10**5
    assert max(each.iterations for each in launches) <= 2**14


def test_a_batch_of_device_arrays(queue, chunks_of, launches):
    c, k = (cl_array.to_device(queue, np.array(a)) for a in ([[1, 0], [0.5, 3]], [1.0, 0.0, 3.0]))
    f, expected = kg.EscapeTime("z**2 + k*c"), [[[3, 9], [5, 1]], [[9, 9]] * 2, [[1, 9], [2, 1]]]
    assert f(c, 9, k=k).get().tolist() == expected
    chunks_of(1)
    assert f(c, 9, k=k).get().tolist() == expected
    assert len(launches) == 12


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"a": 1, "b": 1, "output": "smoth"}, "'smooth'"),
        ({"a": [1, 2], "b": [1]}, "one length"),
        ({"a": [[1]], "b": 1}, "shape"),
        ({"a": ["x"], "b": 1}, "numbers"),
    ],
)
def test_bad_input_is_refused(keywords, message):
    with pytest.raises(kg.InputError, match=message):
        kg.EscapeTime("a*z + b")([0], **keywords)
