"""Deep zoom past the range of floats and for very many steps, and the work that it spares."""

from decimal import Decimal

import numpy as np
import pytest
from orbits import exact, mp, nucleus_near_the_tip, pixels, square, view_at

import kernelgen as kg
from kernelgen.execution import progress
from kernelgen.fractals.zoom import deep
from kernelgen.fractals.zoom.references import precise, series, skips, tables

SPIRALS = "-0.743643887037158704752191506114774", "0.131825904205311970493132056385139"


@pytest.fixture
def rows_computed(monkeypatch):
    """The lengths of the blocks of rows that are iterated in high precision from now on."""
    counts, rows_from = [], precise.Orbits.rows_from

    def counted(self, z, count):
        counts.append(count)
        return rows_from(self, z, count)

    monkeypatch.setattr(precise.Orbits, "rows_from", counted)
    monkeypatch.setattr(precise, "_kept", {})
    monkeypatch.setattr(tables, "_kept", {})
    return counts


def test_a_view_at_1e_minus_10000(device):
    # The orbit of i lands on a cycle of period 2, so each factor 4 + 4i of width is two steps.
    f, turns = kg.EscapeTime("z**2 + c", device=device), 8 * 1655
    near = kg.View(1j, "1e-40", (4, 6))
    far = near.zoomed(Decimal(2) ** (5 * turns // 2))
    assert far.width < Decimal("1e-10000")
    assert (f(far, 30_000) == exact(near, square, 1000) + 2 * turns).all()


def test_a_copy_of_the_set_below_the_range_of_floats(place):
    with mp.workdps(400):
        nucleus, size = nucleus_near_the_tip(270)
        view = view_at(nucleus + size * mp.mpc(-0.3, 0.4), str(3 * size), (3, 5), rotation=30)
        expected = exact(view, square, 4400)
    assert view.width < Decimal("1e-320") and (expected == 4400).any()
    assert (kg.EscapeTime("z**2 + c", **place)(view, 4400) == expected).all()


def test_a_billion_steps_take_one_period_and_one_launch(device, rows_computed, launches):
    nucleus, size = nucleus_near_the_tip(40)
    view = view_at(nucleus, str(4 * size), (4, 4), flip=True)
    expected = exact(view, square, 2000)
    counts = kg.EscapeTime("z**2 + c", device=device)(view, 10**9)
    assert (counts == np.where(expected == 2000, 10**9, expected)).all()
    assert (counts == 10**9).any() and len(rows_computed) == 1 and len(launches) == 1


def test_a_centre_that_is_attracted_ends_its_orbit(rows_computed):
    counts = kg.EscapeTime("z**2 + c")(kg.View(-0.12 + 0.7j, "1e-500", (2, 2)), 2**31 - 1)
    assert (counts == 2**31 - 1).all() and sum(rows_computed) < 5000


def test_a_slow_passage_is_not_taken_for_a_cycle(device):
    # Beside the cusp an orbit takes about pi / sqrt(c - 1/4) steps.
    view = kg.View(("0.2500000004", "0"), "1e-13", (1, 3))
    expected = [np.pi / float(c.real - 0.25) ** 0.5 for c in pixels(view)]
    counts = kg.EscapeTime("z**2 + c", device=device)(view, 10**6)
    np.testing.assert_allclose(counts[0], expected, atol=3)


def test_a_long_reference_orbit_counts_as_progress(rows_computed, chunks_of, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    chunks_of(2)
    shares = []
    kg.EscapeTime("z**2 + c")(kg.View(1j, "1e-500", (2, 2)), 2000, progress=shares.append)
    assert 0 < shares[0] < shares[1] < 0.5 and shares == sorted(shares) and shares[-1] == 1


def test_wider_frames_and_tiles_share_the_orbit(rows_computed, chunks_of):
    f, view = kg.EscapeTime("z**2 + c"), kg.View(1j, "1e-200", (6, 5))
    f(view)
    before, wider = len(rows_computed), view.zoomed("1e-120")
    chunks_of(10)
    assert (f(wider) == exact(wider, square, 1000)).all()
    assert 0 < before == len(rows_computed)


@pytest.mark.parametrize("width", ["1e-14", "1e-22"])
def test_skipping_changes_no_count_and_spares_most_steps(width, device, monkeypatch, launches):
    # A launch of one turn takes some 130 plain steps.
    monkeypatch.setattr(deep, "_TURNS", 1)
    view = kg.View(SPIRALS, width, (2, 4))
    with mp.workdps(45):
        expected = exact(view, square, 12_000)
    assert (kg.EscapeTime("z**2 + c", device=device)(view, 12_000) == expected).all()
    assert len(launches) < expected.max() / 130 / 2


def test_a_long_orbit_keeps_only_its_coarser_skips(monkeypatch, rows_computed):
    f, view = kg.EscapeTime("z**2 + c"), kg.View(1j, "1e-300", (3, 4))
    monkeypatch.setattr(skips, "_MOST_PIECES", 30)
    monkeypatch.setattr(skips, "_BLOCK_ROWS", 200)
    assert (f(view) == exact(view, square, 1000)).all()
    assert sum(len(each.arrays["skips"]) for each in tables._kept.values()) < 200


def test_two_skips_compose_as_their_polynomials_do(random):
    def skip(terms, a, b, u, w):
        p, q, e = series.parts(terms)
        pure, mixed = (mp.polyval(each[::-1], u) for each in (p, q))
        return a * u * (1 + u * pure + w * mixed) + b * w * (1 + e * w)

    first, second = (random.normal(size=(len(series.POWERS), 2)) @ [1, 1j] for _ in range(2))
    a, b, b2 = 0.75 + 0.5j, -0.25 + 1j, 0.5j
    both = series.composed(first, second, a, b, b / (b + b2), b2 / (b + b2))
    errors = []
    for u in (mp.mpf("0.02"), mp.mpf("0.01")):
        after = skip(second, 1, b2, skip(first, a, b, u, u**3), u**3)
        errors.append(abs(after - skip(both, a, b + b2, u, u**3)))
    assert errors[0] / errors[1] == pytest.approx(2 ** (series.ORDER + 1), rel=0.2)


@pytest.mark.slow
def test_every_output_past_the_range_of_floats(device, dtype):
    view, outputs = kg.View(1j, "1e-320", (2, 3)), ["count", "z", "smooth", "pixel_distance"]
    expected = []
    with mp.workdps(360):
        for c in pixels(view):
            orbit, slope = [0], 0
            while abs(z := orbit[-1]) < 1e40:
                orbit.append(z * z + c)
                slope = 2 * z * slope + 1
            n = next(n for n, each in enumerate(orbit) if abs(each) > 2)
            distance = 2 * abs(z) * mp.log(abs(z)) / abs(slope) / (mp.mpf("1e-320") / 3)
            expected.append([n, orbit[n], len(orbit) - mp.log(mp.log(abs(z)), 2), distance])
    f = kg.EscapeTime("z**2 + c", device=device, dtype=dtype)
    results = np.reshape(f(view, output=outputs), (4, -1)).T
    np.testing.assert_allclose(results, np.array(expected, complex), 1e3 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_the_last_point_of_an_orbit_that_stays(device):
    view = kg.View(-0.12 + 0.7j, "1e-30", (1, 2))
    with mp.workdps(50):
        last = [mp.mpc(0)] * 2
        for _ in range(3001):
            last = list(map(square, last, pixels(view)))
    z = kg.EscapeTime("z**2 + c", device=device)(view, 3001, output="z")
    np.testing.assert_allclose(z[0], np.array(last, complex), atol=1e-14)


@pytest.mark.parametrize("k", [0, -1])
def test_a_view_inside_a_julia_set_whose_orbits_merge(k):
    view = kg.View(("0.1", "0.1"), "1e-13", (3, 3))
    assert (kg.EscapeTime("z**2 + k", "c")(view, 2000, k=complex(k)) == 2000).all()


@pytest.mark.slow
def test_each_image_of_a_batch_has_its_own_reference(chunks_of):
    ks, view = [1j + 1, 0, -2j], kg.View(1j, "1e-60", (3, 4))
    chunks_of(8)
    counts = kg.EscapeTime("z**2 + c + k")(view, 400, k=ks)
    assert (counts[0] == 1).all() and (counts[1] == exact(view, square, 400)).all()
    assert (counts[2] == exact(view, lambda z, c: z * z + c - 2j, 400)).all()


def test_a_cycle_on_the_escape_circle():
    # The centre's orbit tends to 1/4 from below.
    view = kg.View(("0.1875", "0"), "1e-50", (2, 4))
    expected = exact(view, square, 400, radius=0.25)
    assert (kg.EscapeTime("z**2 + c", radius=0.25)(view, 400) == expected).all()


def test_a_small_picture_is_as_right_as_a_large_one():
    view = kg.View(SPIRALS, "4e-11", (4, 10))
    with mp.workdps(30):
        assert (kg.EscapeTime("z**2 + c")(view, 4000) == exact(view, square, 4000)).all()


@pytest.mark.slow
def test_a_large_coefficient_takes_more_bits():
    k = 2.0**100
    view = view_at(mp.mpc(0, 1) / k, str(mp.mpf("1e-60") / k), (2, 3))
    expected = exact(view, lambda z, c: k * z * z + c, 400, radius=2 / k)
    assert (kg.EscapeTime("k*z**2 + c", radius=2 / k)(view, 400, k=k) == expected).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "start"),
    [
        ("re(z)**2 - im(z)**2 - 2*re(z) + 2 + 2*I*(re(z) - 1)*im(z) + c", "1"),
        ("(Abs(re(z) + 5) - 6 + I*im(z))**2 + c + 1", "1"),
        ("(z - 1)**2 + c + 1", "1 + k*Abs(re(c))"),
        # Here the critical point is not an anchor.
        ("(Abs(re(z) + 5) - 6 + I*im(z))**2 + c + 1", "1 + k*c"),
    ],
)
def test_a_copy_of_the_set_whose_critical_point_is_not_zero(formula, start):
    nucleus, size = nucleus_near_the_tip(30)
    view = view_at(nucleus + size * mp.mpc(-0.1, 0.1), str(3 * size), (4, 4))
    counts = kg.EscapeTime(formula, start, 4)(view, 900, **({"k": 0} if "k" in start else {}))
    assert (counts == exact(view, lambda z, c: (z - 1) ** 2 + c + 1, 900, lambda c: 1, 4)).all()


@pytest.mark.slow
def test_the_distance_where_only_the_start_is_not_holomorphic():
    view, h, expected = kg.View(1j, "1e-40", (2, 2)), mp.mpf("1e-80"), []
    for c in pixels(view):
        points = [c, c + h, c + 1j * h]
        orbits = [each.real for each in points]
        while abs(orbits[0]) < 1e20:
            orbits = list(map(square, orbits, points))
        size, *moved = map(abs, orbits)
        expected.append(float(2 * size * mp.log(size) * h / mp.hypot(*(x - size for x in moved))))
    distance = kg.EscapeTime("z**2 + c", "re(c)")(view, output="distance")
    np.testing.assert_allclose(distance.ravel(), expected, rtol=1e-9)
