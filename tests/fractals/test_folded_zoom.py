"""Deep zoom of the Burning Ship and its kin, against mpmath."""

import numpy as np
import pytest
from orbits import boundary_point, exact, mp, nucleus_near_the_tip, pixels, view_at

import kernelgen as kg
from kernelgen.fractals.zoom import deep

SHIP = "(Abs(re(z)) + I*Abs(im(z)))**2 + c"


def folded(z):
    return mp.mpc(abs(z.real), abs(z.imag))


def ship(z, c):
    return folded(z) ** 2 + c


@pytest.mark.parametrize("period", [30, 270])
def test_a_small_ship_on_the_needle(period, device):
    # The view lies across the real axis, which is a fold, and the centre is just off it.
    with mp.workdps(400):
        nucleus, size = nucleus_near_the_tip(period)
        view = view_at(nucleus + size * mp.mpc(0.1, -0.2), str(4 * size), (4, 5))
        expected = exact(view, ship, 16 * period)
    assert (expected != expected[::-1]).any()
    assert (kg.EscapeTime(SHIP, device=device)(view, 16 * period) == expected).all()


def test_a_ship_skips_steps_by_matrices(device, monkeypatch, launches):
    monkeypatch.setattr(deep, "_TURNS", 1)
    with mp.workdps(250):
        # Where the orbit lands on a fixed point that repels.
        def gap(x, y):
            z = ship(ship(ship(mp.mpc(x, y), mp.mpc(x, y)), mp.mpc(x, y)), mp.mpc(x, y))
            step = ship(z, mp.mpc(x, y)) - z
            return step.real, step.imag

        view = view_at(mp.mpc(*mp.findroot(gap, (-0.8, -1))), "1e-200", (3, 4), rotation=20)
        expected = exact(view, ship, 2000)
    assert (kg.EscapeTime(SHIP, device=device)(view, 2000) == expected).all()
    assert len(launches) < expected.max() / 130


KIN = {
    "Abs(re(z**2)) + I*im(z**2) + c": lambda z, c: mp.mpc(abs((z * z).real), (z * z).imag) + c,
    "re(z)**2 - im(z)**2 - 2*I*Abs(re(z))*im(z) + c": lambda z, c: (
        mp.mpc(abs(z.real), -z.imag) ** 2 + c
    ),
    "(Abs(re(z) + k) + I*Abs(im(z) - re(c)))**3 + c": lambda z, c: (
        folded(z + 0.25 - 1j * c.real) ** 3 + c
    ),
}


@pytest.mark.parametrize("formula", KIN)
@pytest.mark.slow
def test_other_folds_match_mpmath(formula, device):
    step, parameters = KIN[formula], {"k": 0.25} if "k" in formula else {}
    with mp.workdps(60):
        view = view_at(boundary_point(step, 0, 1 + 1j, lambda c: 0, 3, 28), "1e-25")
        expected = exact(view, step, 200, radius=3)
    assert (
        kg.EscapeTime(formula, radius=3, device=device)(view, 200, **parameters) == expected
    ).all()


@pytest.mark.slow
def test_the_distance_to_a_ship_is_that_of_the_gradient(device):
    def escape(c, n=None):
        z, k = mp.mpc(0), 0
        while abs(z) < 1e40 if n is None else k < n:
            z, k = ship(z, c), k + 1
        return abs(z), k

    nucleus, size = nucleus_near_the_tip(30)
    view, expected = view_at(nucleus + size * mp.mpc(0.3, 1), str(size), (2, 2)), []
    for c in pixels(view):
        (radius, n), h = escape(c), size * mp.mpf("1e-30")
        slope = mp.hypot(*((escape(c + d, n)[0] - radius) / h for d in (h, 1j * h)))
        expected.append(float(2 * radius * mp.log(radius) / slope))
    distance = kg.EscapeTime(SHIP, device=device)(view, output="distance")
    np.testing.assert_allclose(distance.ravel(), expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["w**2 - w + 3/4 + c", "w*(w - 1) + 3/4 + c"])
def test_terms_that_cancel_at_the_critical_point(formula):
    def step(z, c):
        w = mp.mpc(abs(z.real + 3) - 3, abs(z.imag))
        return (w - 0.5) ** 2 + 0.5 + c

    nucleus, size = nucleus_near_the_tip(40)
    view = view_at(nucleus + size * mp.mpc(0.1, -0.2), str(4 * size), (4, 5))
    f = kg.EscapeTime(formula.replace("w", "(Abs(re(z) + 3) - 3 + I*Abs(im(z)))"), "1/2", 3)
    assert (f(view, 640) == exact(view, step, 640, lambda c: mp.mpc(0.5), 3)).all()
