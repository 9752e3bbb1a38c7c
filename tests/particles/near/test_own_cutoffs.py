"""A cutoff for each point, and batches: the calls that go through the tree."""

import numpy as np
import pyopencl.array as cl_array
import pytest
from near_pairs import TILTED, all_pairs, summed
from scipy.spatial import cKDTree
from support import assert_close, particles

import kernelgen as kg
from kernelgen.execution import targets

KERNEL = kg.Kernel("exp(-r) + d0", 3)


def expected(x, y, q, *arguments, **keywords):
    pairs = all_pairs(x, y, *arguments, **keywords)
    return summed(pairs, (np.exp(-pairs.r) + pairs.d[:, 0]) * q[pairs.columns], len(x))


def nested_clusters(random, count, decades):
    """Evenly many points in each decade of distance from the origin, and those distances."""
    sizes = 10.0 ** random.uniform(-decades, 0, count)
    return random.normal(size=(count, 3)) * sizes[:, None], sizes


@pytest.mark.parametrize("sides", [["target"], ["source"], ["target", "source"]])
def test_a_pair_counts_within_either_cutoff(sides, place, random):
    (x, mine), (y, its) = nested_clusters(random, 500, 10), nested_clusters(random, 700, 10)
    given = {f"{side}_cutoff": mine if side == "target" else its for side in sides}
    q = random.random(700)
    assert_close(kg.NearField(KERNEL, **place)(x, y, q, **given), expected(x, y, q, **given))


@pytest.mark.slow
def test_with_a_cell_and_a_common_cutoff(device, dtype, random):
    x, _, q = particles(random, 300, 300, dtype=dtype)
    h, cell = (1.5 * random.random(300) ** 9).astype(dtype), TILTED.astype(dtype)
    u = kg.NearField(KERNEL, 0.1, cell=cell, device=device)(x, x, q, source_cutoff=h)
    assert_close(u, expected(x, x, q, 0.1, cell, source_cutoff=h), 100 * np.finfo(dtype).eps)


def sources_met(bound):
    scope = bound._scope
    return scope.fetch("source_counts") @ np.diff(scope.fetch("boxes")[:, :2])[:, 0]


@pytest.mark.parametrize("side", ["target", "source"])
@pytest.mark.parametrize("case", ["decades", "outliers", "giants"])
@pytest.mark.slow
def test_the_work_is_in_proportion_to_the_pairs(case, side, random):
    x = nested_clusters(random, 30_000, 10)[0]
    if case != "decades":
        x = random.normal(size=x.shape) * np.r_[np.logspace(1, 6, 300), np.ones(29_700)][:, None]
    tree = cKDTree(x)
    h = tree.query(x, [50])[0][:, 0] * (1 + 1e-9)
    h[::3000] *= 1e4 if case == "giants" else 1
    bound = kg.NearField(kg.Kernel("1", 3)).bind(x, x, **{f"{side}_cutoff": h})
    count = tree.query_ball_point(x, h, return_length=True).sum()
    assert bound().sum() == count
    assert sources_met(bound) < 50 * count


def test_points_that_coincide_and_cutoffs_at_the_limits(random):
    x = np.repeat(random.random((3, 3)), 100, axis=0)
    count = kg.NearField(kg.Kernel("1", 3))
    assert (count(x, x, target_cutoff=np.zeros(300)) == 100).all()
    assert (count(x[:100], x[:100], target_cutoff=np.zeros(100)) == 100).all()
    assert (
        count(x, x, source_cutoff=np.r_[np.inf, np.zeros(299)]) == [100] * 100 + [101] * 200
    ).all()
    assert (count(x, x, target_cutoff=0) == 100).all()
    assert count(x, x[:0], target_cutoff=np.ones(300)).tolist() == [0] * 300
    assert count(x[:0], x, target_cutoff=[]).shape == (0,)


@pytest.mark.parametrize("unit", [1e-25, 1e20])
@pytest.mark.slow
def test_float32_lengths_whose_squares_are_out_of_range(unit, random):
    x = random.random((200, 3)).astype("f4")
    count, far = kg.NearField(kg.Kernel("1", 3)), x * np.float32(unit)
    found = count(far, far, target_cutoff=0.3 * unit)
    assert found.dtype == np.float32
    assert found.tolist() == np.bincount(all_pairs(x, x, 0.3).rows).tolist()
    with pytest.raises(kg.InputError, match="range of float32"):
        count(far, far, target_cutoff=far[:, 0])


@pytest.mark.slow
def test_a_long_sum_goes_in_pieces(random, launches, monkeypatch):
    monkeypatch.setattr(targets, "work_at_once", lambda device, dtype: 2e6)
    x, y, q = particles(random, 400, 500)
    near = kg.NearField(KERNEL)
    exact = expected(x, y, q, source_cutoff=q)
    assert_close(near(x, y, q, source_cutoff=q), exact)
    assert sum(each.kernel == "NearSumSpec" for each in launches) > 3
    assert_close(near.matrix(x, y, source_cutoff=q) @ q, exact)


@pytest.mark.slow
def test_batch_axes_broadcast_and_have_their_own_cells(place, random):
    x, y, q = random.random((2, 1, 40, 3)), random.random((3, 50, 3)), random.random((2, 3, 50))
    cells, h = np.array([TILTED, 0.6 * TILTED.T, np.zeros((3, 3))]), random.random((2, 1, 40))
    u = kg.NearField(KERNEL, **place)(x, y, q, cell=cells, target_cutoff=h)
    for a, b in np.ndindex(2, 3):
        assert_close(u[a, b], expected(x[a, 0], y[b], q[a, b], 0, cells[b], h[a, 0]))


def test_a_ragged_batch_of_crystals_and_molecules(device, random):
    x, y, q = particles(random, 100, 120)
    of_targets, of_sources = np.repeat([0, 1, 3, 4], [1, 60, 30, 9]), np.repeat([0, 1, 2, 3], 30)
    cells = np.array([0.4 * TILTED, np.zeros((3, 3)), TILTED, np.diag([1, 0, 0.5]), TILTED])
    near, batches = kg.NearField(KERNEL, 0.7, device=device), {"target_batch": of_targets}
    batches["source_batch"] = of_sources.astype(np.uint8)
    u = near(x, y, q, cell=cells, **batches)
    for k, cell in enumerate(cells):
        mine, its = of_targets == k, of_sources == k
        assert_close(u[mine], expected(x[mine], y[its], q[its], 0.7, cell))
    assert_close(near.matrix(x, y, cell=cells, **batches) @ q, u)
    with pytest.raises(kg.InputError, match="the cloud 4, and there are 4 cells"):
        near(x, y, q, cell=cells[:4], **batches)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "needs a cutoff"),
        ({"target_cutoff": [1, np.nan]}, "target_cutoff has a NaN"),
        ({"source_cutoff": [1, -1]}, "source_cutoff has a NaN, a negative"),
        ({"source_cutoff": [1, 1e200]}, "out of the range of float64"),
        ({"source_cutoff": [1, 1, 1]}, "one row for each"),
        ({"source_cutoff": [1, 1j]}, "real"),
        ({"target_cutoff": -1}, "target_cutoff must be"),
        ({"target_cutoff": [1, np.inf], "cell": TILTED}, "images"),
    ],
)
def test_a_bad_cutoff_is_refused(keywords, message):
    with pytest.raises(kg.InputError, match=message):
        kg.NearField(KERNEL)(np.eye(3)[:2], np.eye(3)[:2], **keywords)


@pytest.mark.slow
def test_five_dimensions(random):
    x, y, q = particles(random, 100, 150, dim=5)
    near, cell = kg.NearField(kg.Kernel("exp(-r) + d0", 5)), np.diag([1, 0, 1, 1, 0.4])
    assert_close(
        near(x, y, q, cell=cell, source_cutoff=q / 2), expected(x, y, q, 0, cell, 0, q / 2)
    )
    y[3, 4] = np.nan
    with pytest.raises(kg.InputError, match="sources has a NaN"):
        near(x, y, source_cutoff=q)


@pytest.mark.slow
def test_device_arrays_and_inspection(queue, random):
    x, y, q = particles(random, 200, 300)
    near, there = (
        kg.NearField(KERNEL, cell=TILTED),
        [cl_array.to_device(queue, a) for a in (x, y, q)],
    )
    exact = expected(x, y, q, 0, TILTED, 0, q)
    assert_close(near(*there, source_cutoff=there[2]).get(), exact)
    assert_close(near.matrix(*there[:2], source_cutoff=there[2]) @ q, exact)
    near.verify()
    assert "void walk(" in near.source("cuda").replace("__launch_bounds__(128) ", "")
    assert near.cost(x, y, q, source_cutoff=q).functions["exp"] > 200 * 300 / 4
