"""Escape-time counts against known values and NumPy."""

from decimal import Decimal

import numpy as np
import pyopencl.array as cl_array
import pytest
import sympy as sp
from support import compile_cuda

import kernelgen as kg
from kernelgen.fractals.growth import growth_of


def numpy_counts(step, c, max_iter, start=0, radius=2):
    z, counts = np.zeros_like(c) + start, np.full(c.shape, max_iter)
    with np.errstate(all="ignore"):
        for n in range(max_iter):
            counts[(counts == max_iter) & ~(abs(z) <= radius)] = n
            z = step(z, c)
    return counts


def test_known_mandelbrot_counts(place):
    f = kg.EscapeTime("z**2 + c", **place)
    counts = f([3, 2, 1, 0.5, 0, -1, -2, 1j, 0.25], max_iter=1001)
    assert counts.dtype == np.int32
    assert counts.tolist() == [1, 2, 3, 5] + [1001] * 5
    assert f(-0.75 + 10.0 ** -np.arange(5) * 1j, max_iter=10**5).tolist() == [
        3,
        33,
        315,
        3143,
        31417,
    ]
    assert f([3, np.nan], max_iter=10**9).tolist() == [1, 1]
    assert [int(f(-0.75 + 0.1j, max_iter=n)) for n in (0, 1, 8, 32, 33, 34)] == [
        0,
        1,
        8,
        32,
        33,
        33,
    ]
    assert f(np.zeros((0, 4))).shape == (0, 4)


def test_float32_counts_go_past_two_to_the_24(device):
    counts = kg.EscapeTime("z**2 + c", device=device)(np.complex64([0, 3]), max_iter=2**24 + 3)
    assert counts.tolist() == [2**24 + 3, 1]


FORMULAS = {
    "conjugate(z)**3 + c": lambda z, c: z.conj() ** 3 + c,
    "(Abs(re(z)) + I*Abs(im(z)))**2 + c": lambda z, c: (abs(z.real) + 1j * abs(z.imag)) ** 2 + c,
    # Orbits of these two leave and come back.
    "z**2/5 - 2*z + c": lambda z, c: z**2 / 5 - 2 * z + c,
    "3*c*cos(z)": lambda z, c: 3 * c * np.cos(z),
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_any_formula_matches_numpy(formula, device, random):
    c = random.uniform(-2, 2, (30, 41)) + 1j * random.uniform(-2, 2, (30, 41))
    counts = kg.EscapeTime(formula, device=device)(c, max_iter=27)
    assert (counts == numpy_counts(FORMULAS[formula], c, 27)).all()


def test_the_first_escape_counts_where_orbits_return():
    # 0 -> c -> 0 -> ... is outside at every odd step, and inside after every block.
    assert kg.EscapeTime("z**2 - c*z - z + c")([3.0], max_iter=100) == 1


def test_growth_bounds_exist_only_where_they_hold():
    z, c = sp.symbols("z c")
    assert growth_of(c * z * (1 - z)).degree == 2
    for formula in (
        sp.exp(z) + c,
        sp.Piecewise((z**2, sp.re(z) > 0), (z, True)) + c,
        z**2 + c / z,
        sp.re(z) ** 2 + c,
        z**2 - sp.conjugate(z) ** 2 + c,
    ):
        assert growth_of(formula) is None


def test_a_julia_set_on_a_view(place, chunks_of, launches):
    view = kg.View(center=("0.1", "0.3"), width=3, shape=(21, 37))
    c = 0.1 + 0.3j + ((np.arange(37) - 18) - 1j * (np.arange(21) - 10)[:, None]) * 3 / 37
    expected = numpy_counts(lambda z, c: z * z + (-0.4 + 0.6j), c, 40, start=c, radius=2.5)
    f = kg.EscapeTime("z**2 + k", start="c", radius=2.5, **place)
    assert (f(view, max_iter=40, k=-0.4 + 0.6j) == expected).all()
    chunks_of(8 * 37)
    assert (f(view, max_iter=40, k=-0.4 + 0.6j) == expected).all()
    assert len(launches) == 3


def test_a_radius_whose_square_overflows():
    counts = kg.EscapeTime("2*z", start="c", radius=1e30)(np.complex64([1]), max_iter=200)
    assert counts == np.ceil(np.log2(1e30))


def test_device_arrays(queue):
    c = cl_array.to_device(queue, np.array([[3, 1], [2, 0.5]]))
    assert kg.EscapeTime("z**2 + c")(c.T).get().tolist() == [[1, 2], [3, 5]]


def test_verify_and_cuda_text(place, tmp_path):
    f = kg.EscapeTime("z**2 + c", **place)
    f.verify()
    assert "escape_time" in compile_cuda(
        f.source("cuda", kg.View(0, 1, (9, 9)), device="gpu"), tmp_path
    )


def test_a_view_keeps_its_digits():
    digits = "-0.7436438870371587047521915061147741234567890123456789"
    assert kg.View((digits, "0"), "1e-40", (2, 2)).center[0] == Decimal(digits)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kg.View(0, 0, (2, 2)), "positive"),
        (lambda: kg.View(("a", "0"), 1, (2, 2)), "decimal text"),
        (lambda: kg.View(0, "nan", (2, 2)), "finite"),
        (lambda: kg.View(0, 1, (2, -2)), "shape"),
        (lambda: kg.EscapeTime("z + c", start="z"), "cannot use z"),
        (lambda: kg.EscapeTime("z + c", radius=0), "radius"),
        (lambda: kg.EscapeTime("z + c")([0], max_iter=2**31), "max_iter"),
        (lambda: kg.EscapeTime("z + k")([0]), "no value for k"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(kg.KernelgenError, match=message):
        attempt()
