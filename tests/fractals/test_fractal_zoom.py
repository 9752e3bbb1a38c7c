"""Deep zoom, against orbits that mpmath iterates pixel by pixel."""

import mpmath
import pytest
import sympy as sp
from orbits import boundary_point, exact, mp, pixels, square, view_at
from support import compile_cuda

import kernelgen as kg
from kernelgen.fractals.zoom import deep as zoom
from kernelgen.fractals.zoom.formulas.difference import DELTA, SHIFT, difference_of, symbol
from kernelgen.fractals.zoom.references import lengths
from kernelgen.symbolic.formula import as_formula


def test_known_counts_beside_i(place):
    f = kg.EscapeTime("z**2 + c", **place)
    views = [kg.View(("0", f"1.{1:0{k}}"), f"1e-{k + 5}", (1, 1)) for k in (10, 20, 30, 50)]
    assert [f(view).item() for view in views] == [31, 56, 81, 136]


@pytest.mark.parametrize(
    ("center", "width"),
    [
        (("0", "1"), "1e-290"),
        # The centre escapes at once, while its neighbours stay.
        (("-2.000000000000000000000000000001", "0"), "1e-29"),
        # Here the circle |z_1| = 2 crosses the view.
        (("1.2", "1.6"), "1e-40"),
    ],
)
def test_views_match_mpmath(center, width, device):
    view = kg.View(center, width, (3, 6))
    assert (kg.EscapeTime("z**2 + c", device=device)(view) == exact(view, square, 1000)).all()


def test_a_tiny_copy_of_the_set_needs_rebasing(place):
    def after_40(c, z=0):
        for _ in range(40):
            z = z * z + c
        return z

    nucleus = mp.findroot(after_40, (-2 + mp.mpf("1.2e-23"), -2 + mp.mpf("1.3e-23")))
    view = view_at(nucleus + mp.mpc("1e-46", "3e-47"), "6e-46", (6, 7))
    expected = exact(view, square, 600)
    assert (expected == 600).any()
    assert (kg.EscapeTime("z**2 + c", **place)(view, 600) == expected).all()


def test_a_reference_that_escapes_early(device, monkeypatch):
    monkeypatch.setattr(zoom, "is_deep", lambda *_: True)
    f, view = kg.EscapeTime("z**2 + c", device=device), kg.View(("0.26", "0"), "0.0297", (3, 3))
    assert "reference" in f.source("opencl", view)
    assert f(view)[1, 0] == 312
    assert (f(view) == exact(view, square, 1000)).all()


POLYNOMIALS = {
    "conjugate(z)**2 + c": (lambda z, c: z.conjugate() ** 2 + c, "0", 0, -1.2 + 0.4j),
    "z**p + c": (lambda z, c: z**5 + c, "0", 0, 1 + 0.3j),
    "c*z*(1 - z)": (lambda z, c: c * z * (1 - z), "1/2", 2, 3.5 + 1j),
    "z**3 - 3*z/4 + I*c**2": (lambda z, c: z**3 - 3 * z / 4 + 1j * c**2, "c", 0, 1 + 0.4j),
    "z**2 + im(z)*Abs(z)**2/pi + c": (
        lambda z, c: z * z + z.imag * (z.real**2 + z.imag**2) / mp.pi + c,
        "0",
        0,
        -1 + 1j,
    ),
}


@pytest.mark.parametrize("formula", POLYNOMIALS)
@pytest.mark.slow
def test_any_polynomial_matches_mpmath(formula, device):
    step, start, inside, outside = POLYNOMIALS[formula]
    first = {"0": lambda c: 0, "1/2": lambda c: mp.mpf(0.5), "c": lambda c: c}[start]
    with mp.workdps(60):
        view = view_at(boundary_point(step, inside, outside, first, 3, 28), "1e-25")
        expected = exact(view, step, 200, first, 3)
    f, parameters = kg.EscapeTime(formula, start, 3, device=device), {"p": 5}
    assert (f(view, 200, parameters=parameters if "**p" in formula else {}) == expected).all()


def test_julia_sets_rebase_at_a_critical_point(device):
    # After one step the orbits straddle the critical point 1, and the centre's misses it.
    ks, f = [1j, -2.0], kg.EscapeTime("(z - 1)**2 + 1 + k", "c", 4, device=device)
    view = view_at(1 + mp.sqrt(-1j) + mp.mpf("1e-40"), "5e-40", (3, 5))
    counts = f(view, 400, k=ks)
    assert (counts[0] == exact(view, lambda z, c: (z - 1) ** 2 + 1 + 1j, 400, mp.mpc, 4)).all()
    assert (counts[1] == 2).all()
    # About the critical point itself, the first step squares the pixels' distance.
    view = kg.View(1, "1e-200", (2, 5))
    with mp.workdps(450):
        expected = exact(view, lambda z, c: (z - 1) ** 2 + 1 + 1j, 2000, mp.mpc, 4)
    assert (f(view, 2000, k=ks)[0] == expected).all()


def test_smooth_counts_and_distances(device):
    view, smooth, distance = kg.View(1j, "1e-280", (2, 2)), [], []
    for c in pixels(view):
        z = slope = n = 0
        while abs(z) < 1e40:
            z, slope, n = z * z + c, 2 * z * slope + 1, n + 1
        smooth.append(float(n + 1 - mp.log(mp.log(abs(z)), 2)))
        distance.append(float(2 * abs(z) * mp.log(abs(z)) / abs(slope)))
    f = kg.EscapeTime("z**2 + c", device=device)
    assert f(view, output="smooth").ravel() == pytest.approx(smooth, rel=1e-10)
    assert f(view, output="distance").ravel() == pytest.approx(distance, rel=1e-8, abs=0)


def test_float32_zooms_without_doubles(device, tmp_path):
    f, view = kg.EscapeTime("z**2 + c", device=device, dtype="float32"), kg.View(1j, 1e-9, (4, 4))
    assert (f(view) == exact(view, square, 1000)).all()
    deep = kg.View(1j, "1e-300", (4, 4))
    assert (f(deep) == exact(deep, square, 1000)).all()
    f.verify(view, 100)
    assert ".f64" not in compile_cuda(f.source("cuda", view, device="gpu"), tmp_path)


def test_the_difference_of_the_square_is_the_known_one():
    step = difference_of(as_formula("z**2 + c"), sp.S.Zero).step
    assert step == (2 * symbol("column", 0) + DELTA) * DELTA + SHIFT


@pytest.mark.parametrize(
    ("formula", "width", "options", "message"),
    [
        ("z**2 + c", "1e-20", {"until": "Abs(z - previous) < 1e-9"}, "until"),
        ("z**2 + c", "1e-20", {"radius": 1e200}, "radius"),
        ("z*Abs(z) + c", "1e-20", {}, "not a polynomial"),
        ("Abs(re(z))**2.5 + c", "1e-400", {}, "not a polynomial"),
        ("z**2.5 + c", "1e-7", {"dtype": "float32"}, "not a polynomial"),
        ("(Abs(re(z)) + z + c)**900 + z", "1e-20", {}, "200 terms"),
        ("z**40 + z + c", "1e-20", {}, "degree above 32"),
        ("(z + conjugate(z) + c + 1)**900", "1e-20", {}, "200 terms"),
    ],
)
def test_a_view_that_would_be_blocky_is_refused(formula, width, options, message):
    with pytest.raises(kg.KernelgenError, match=message):
        kg.EscapeTime(formula, **options)(kg.View(1j, width, (8, 8)))


@pytest.mark.parametrize(("width", "dtype"), [("1e-291", "float64"), ("1e-31", "float32")])
def test_distances_that_would_underflow_are_refused(width, dtype):
    with pytest.raises(kg.InputError, match="pixel_distance"):
        kg.EscapeTime("z**2 + c", dtype=dtype)(kg.View(1j, width, (8, 8)), output="distance")


def test_the_reference_has_a_limit_and_leaves_mpmath_alone(monkeypatch):
    f, before = kg.EscapeTime("z**2 + c"), mpmath.mp.prec
    monkeypatch.setattr(lengths, "MOST_ROWS", 5000)
    with pytest.raises(kg.InputError, match="neither repeats nor escapes"):
        f(kg.View(0.25, 1e-20, (2, 2)), 10**8)
    assert f(kg.View(1j, 1e-20, (2, 2)), 0).tolist() == [[0, 0], [0, 0]]
    assert mpmath.mp.prec == before
