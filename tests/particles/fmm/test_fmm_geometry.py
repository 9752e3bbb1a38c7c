"""The tolerance holds for awkward sets of points."""

import numpy as np
import pytest
from support import CPU, assert_close, coulomb, gaps

import kernelgen as kg

pytestmark = [pytest.mark.usefixtures("deep_trees"), pytest.mark.filterwarnings("error:FMM")]

N = 1200


def sphere(random):
    points = random.standard_normal((N, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def helix(random):
    t = 30 * random.random(N)
    return np.column_stack([np.cos(t), np.sin(t), t / 10])


def apart(random, distance):
    return random.random((N, 3)) + distance * (np.arange(N) % 2)[:, None]


SHAPES = {
    "cube": lambda random: random.random((N, 3)),
    "Plummer": lambda random: sphere(random) / np.sqrt(random.random((N, 1)) ** (-2 / 3) - 1),
    "sphere": sphere,
    "helix": helix,
    "plane": lambda random: random.random((N, 3)) * [1, 1, 0],
    "slab": lambda random: random.random((N, 3)) * [1, 1, 1e-3] + [0, 0, 100],
    "line": lambda random: random.random((N, 1)) * [0, 1, 0],
    "lattice on box faces": lambda random: np.indices((9, 9, 17)).reshape(3, -1).T / 8,
    "duplicates": lambda random: random.random((40, 3))[random.integers(40, size=N)],
    "one heap of duplicates": lambda random: random.random((N, 3)) * (np.arange(N) % 2)[:, None],
    "large offset": lambda random: random.random((N, 3)) - [1e3, -2e3, 1e4],
    "far clusters": lambda random: apart(random, 1e4),
    "tiny cluster at the origin": lambda random: (
        random.standard_normal((N, 3)) * np.where(np.arange(N) % 2, 1, 1e-9)[:, None]
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(shape, device, dtype, random):
    points, tolerance = SHAPES[shape](random).astype(dtype), 1e-4 if dtype == "float32" else 1e-6
    strengths = random.standard_normal(len(points)).astype(dtype)
    bound = kg.FMM(kg.laplace(3), tolerance, device=device).bind(points, points)
    assert bound.method == "fmm"
    assert 0 < bound.error < tolerance
    u, exact = bound(strengths), coulomb(points, points, strengths)
    assert u.dtype == dtype
    assert_close(u, exact, tolerance)
    # Nor do a few huge near terms hide the others' errors.
    assert np.median(np.abs(u - exact) / np.abs(exact)) < tolerance


def test_clusters_beyond_the_depth_of_one_key_are_still_split(device, random, launches):
    points = np.vstack([apart(random, 1e8), [[0, 1e14, 0]]])
    strengths = random.standard_normal(N + 1)
    op = kg.FMM(kg.laplace(3), 1e-6, device=device)
    assert_close(op(points, points, strengths), coulomb(points, points, strengths), 1e-6)
    assert sum(seen.kernel == "KeysSpec" for seen in launches) == 1 + 2 + 3
    assert op.cost(points, points, strengths).functions["rsqrt"] < 2 * N * 400


@pytest.mark.parametrize("shift", [0, 0.9, 5])
def test_separate_targets(shift, device, random):
    targets, sources = 0.5 * sphere(random)[:700] + shift, random.random((N, 3))
    strengths = random.standard_normal(N)
    bound = kg.FMM(kg.laplace(3), 1e-6, device=device).bind(targets, sources)
    assert bound.method == "fmm"
    assert_close(bound(strengths), coulomb(targets, sources, strengths), 1e-6)


@pytest.mark.parametrize("sizes", [(1, N), (N, 1), (2, 2), (1, 1), (0, N), (N, 0)])
def test_few_points(sizes, random):
    targets, sources = (random.random((n, 3)) for n in sizes)
    strengths = random.standard_normal(sizes[1])
    u = kg.FMM(kg.laplace(3), 1e-6, device=CPU)(targets, sources, strengths)
    assert_close(u, coulomb(targets, sources, strengths), 1e-6)


def test_all_points_in_one_place():
    points = np.ones((50, 3))
    with pytest.warns(RuntimeWarning, match="the points span 0"):
        assert_close(kg.FMM(kg.Kernel("exp(-r)", 3))(points, points), np.full(50, 50.0))


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_of_length_does_not_matter(unit, random):
    points, strengths = unit * random.random((N, 3)), random.standard_normal(N) / unit
    u = kg.FMM(kg.laplace(3), 1e-6)(points, points, strengths)
    assert_close(u, coulomb(points, points, strengths), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-7, 1e-12])
def test_fewer_dimensions(dim, tolerance, device, random):
    points, strengths = random.standard_normal((N, dim)) ** 3, random.standard_normal(N)
    r = gaps(points, points)[1]
    bound = kg.FMM(kg.Kernel("log(r)", dim), tolerance, device=device).bind(points, points)
    assert bound.method == "fmm"
    assert_close(bound(strengths), np.log(np.where(r > 0, r, 1)) @ strengths, tolerance)


@pytest.mark.parametrize(
    ("tolerance", "dtype"),
    [
        (1e-2, "float64"),
        (1e-5, "float32"),
        (1e-9, "float64"),
        pytest.param(1e-12, "float64", marks=pytest.mark.slow),
    ],
)
def test_tolerances(tolerance, dtype, device, random):
    points, strengths = random.random((N, 3), dtype), random.standard_normal(N, dtype)
    bound = kg.FMM(kg.laplace(3), tolerance, device=device).bind(points, points)
    assert tolerance / 100 < bound.error < tolerance
    assert_close(bound(strengths), coulomb(points, points, strengths), tolerance)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_coordinate_that_is_not_finite_is_refused(value, device, random):
    targets, sources = random.random((2, N, 3))
    sources[N - 1, 2] = value
    with pytest.raises(kg.InputError, match="sources has a NaN or infinite coordinate"):
        kg.FMM(kg.laplace(3), device=device)(targets, sources)
