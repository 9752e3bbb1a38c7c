"""Any cell with any cutoff, and the pairs that are left out, against a sum over images."""

import numpy as np
import pytest
from near_pairs import TILTED, all_pairs, summed
from support import assert_close, particles

import kernelgen as kg

KERNEL = kg.Kernel("exp(-r) + d0*y1", 3)


def expected(pairs, x, y, q):
    terms = np.exp(-pairs.r) + pairs.d[:, 0] * y[pairs.columns, 1]
    return summed(pairs, terms * q[pairs.columns], len(x))


@pytest.mark.parametrize("cutoff", [0.15, 0.6, 2.1])
def test_a_tilted_cell(cutoff, place, dtype, random):
    x, y, q = particles(random, 90, 200, dtype=dtype)
    x, cell = 5 * x - 2, TILTED.astype(dtype)
    u = kg.NearField(KERNEL, cutoff, cell=cell, **place)(x, y, q)
    assert_close(u, expected(all_pairs(x, y, cutoff, cell), x, y, q), 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("open_row", [[0, 0, 0], [1, 2, np.inf]])
@pytest.mark.parametrize("plane", [TILTED[:2], TILTED[:2] * [1, 1, 0]])
@pytest.mark.slow
def test_a_slab_ignores_its_third_vector(plane, open_row, random):
    x, y, q = particles(random, 90, 200)
    periodic = (True, True, False) if any(open_row) else None
    u = kg.NearField(KERNEL, 0.3, cell=[*plane, open_row], periodic=periodic)(x, y, q)
    assert_close(u, expected(all_pairs(x, y, 0.3, [*plane, [0, 0, 0]]), x, y, q))


def test_one_atom_meets_its_own_images():
    """The shells of a face-centred cubic crystal, from its primitive cell."""
    cell, atom = (1 - np.eye(3)) / 2, [[0.3, 0.1, 0.2]]
    count = kg.NearField(kg.Kernel("1", 3), cell=cell, exclude_self=True)
    totals = [count(atom, atom, target_cutoff=(k / 2) ** 0.5 + 0.01)[0] for k in range(6)]
    assert np.diff(totals).tolist() == [12, 6, 24, 12, 24]


def test_a_cell_with_a_huge_shear_is_the_same_lattice(random):
    x, y, q = particles(random, 90, 200)
    sheared = np.array([[1, 0, 0], [4000, 1, 0], [-70, 300, 1.0]])
    near = kg.NearField(KERNEL, 0.7)
    assert_close(near(x, y, q, cell=sheared), expected(all_pairs(x, y, 0.7, np.eye(3)), x, y, q))
    rows, columns, shifts = near.pairs(x, y, cell=sheared)
    assert np.linalg.norm(x[rows] - y[columns] - shifts @ sheared, axis=1).max() <= 0.7


def test_a_cell_that_changes_between_calls(random):
    x, y, q = particles(random, 90, 200)
    near, cell = kg.NearField(KERNEL, 0.2, period=7), TILTED.copy()
    for _ in range(3):
        cell *= 1.001
        assert_close(near(x, y, q, cell=cell), expected(all_pairs(x, y, 0.2, cell), x, y, q))


@pytest.mark.parametrize("cutoff", [0.3, 1.4])
@pytest.mark.slow
def test_only_the_nearest_image_is_left_out(cutoff, place, random):
    x, _, q = particles(random, 60, 60)
    x += random.integers(-2, 3, x.shape) @ TILTED
    bonds = np.r_[random.integers(60, size=(40, 2)), [[1, 2], [2, 1]]]
    listed = random.integers(-1, 60, 60)
    near = kg.NearField(KERNEL, cutoff, cell=TILTED, exclude_self=True, **place)
    left_out = [*bonds, *bonds[:, ::-1], *((i, j) for i, j in enumerate(listed) if j >= 0)]
    u = near(x, x, q, exclude_pairs=bonds, target_to_source=listed)
    assert_close(u, expected(all_pairs(x, x, cutoff, TILTED, left_out=left_out), x, x, q))


@pytest.mark.parametrize(
    "cell",
    [1 - np.eye(3), [[1, 0, 0.1], [-0.5, 0.87, 0.1], [-0.5, -0.87, 0.1]], TILTED * [[1], [0], [1]]],
)
@pytest.mark.slow
def test_the_nearest_image_may_lie_outside_the_cell_about_the_target(cell, random):
    x, y, q = particles(random, 200, 200)
    u = kg.NearField(KERNEL, 1.1, cell=cell, exclude_self=True)(4 * x, y, q)
    pairs = all_pairs(4 * x, y, 1.1, cell, left_out=[(i, i) for i in range(200)])
    assert_close(u, expected(pairs, x, y, q))


@pytest.mark.slow
def test_a_bond_adds_no_rounding():
    x = np.array([0, 1e-3, 1.0])
    u = kg.NearField(kg.Kernel("r**-12", 1), 2)(x, x, exclude_pairs=[(1, 0)])
    assert_close(u, [1, 0.999**-12, 1 + 0.999**-12])


POINTS = np.zeros((70, 3))


@pytest.mark.parametrize(
    ("options", "keywords", "message"),
    [
        ({"cell": [1, 1, 1]}, {}, "numpy.diag"),
        ({"cell": [[1, 0, 0], [0, 1, 0], [1, 1, 0]]}, {}, "flat"),
        ({"cell": np.diag([1, 1, 0]), "periodic": True}, {}, "flat"),
        ({"cell": np.diag([1, 1, np.nan])}, {}, "NaN"),
        ({"cell": np.eye(3) * 1j}, {}, "complex"),
        ({"cell": np.eye(3), "period": 1}, {}, "not both"),
        ({"cell": np.eye(3), "periodic": "xy"}, {}, "periodic must be"),
        ({"period": np.eye(3)}, {}, "cell= takes"),
        ({"periodic": True}, {}, "needs a cell"),
        ({}, {"cell": [np.eye(3)] * 2}, "batch axes"),
        ({"period": 1e-9}, {}, "one unit"),
        ({}, {"exclude_pairs": [[0, 70]]}, "index 70"),
        ({}, {"exclude_pairs": [[0, -1]]}, "index -1"),
        ({}, {"exclude_pairs": [[0.0, 1.0]]}, "integers"),
        ({}, {"exclude_pairs": [[0, 1, 2], [1, 2, 3]]}, r"\(k, 2\)"),
        ({}, {"exclude_pairs": [[0, k] for k in range(1, 70)]}, "69 partners"),
        ({}, {"exclude_pairs": [[0, 1]], "sources": POINTS[1:]}, "same particles"),
    ],
)
def test_bad_input_is_refused(options, keywords, message):
    with pytest.raises(kg.InputError, match=message):
        kg.NearField(KERNEL, 1, **options)(**{"targets": POINTS, "sources": POINTS} | keywords)
