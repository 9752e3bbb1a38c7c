"""Box lists against dense NumPy sums."""

import numpy as np
import pytest
from support import SCHEDULES, assert_close, coulomb, particles

import kernelgen as kg

LISTS = {
    "target_boxes": [3, 1, 4],
    "box_target_starts": [0, 0, 50, 53, 100],
    "box_target_counts_nonchild": [0, 50, 3, 47, 0],
    "box_source_starts": [0, 0, 7, 7, 290],
    "box_source_counts_nonchild": [0, 7, 0, 283, 10],
    "source_box_starts": [0, 3, 5, 6],
    "source_box_lists": [4, 2, 3, 1, 4, 3],
}


def test_box_lists(place, dtype, random):
    x, y, q = particles(random, 110, 300, dtype=dtype)
    x[60] = y[100]
    expected = np.zeros(110)
    expected[53:100] = coulomb(x[53:100], y[7:], q[7:])
    near = np.r_[0:7, 290:300]
    expected[:50] = coulomb(x[:50], y[near], q[near])
    out = np.full(110, np.nan, dtype)
    assert_close(
        kg.BoxP2P(kg.laplace(3), **place)(x, y, q, boxes=kg.BoxLists(**LISTS), out=out), expected
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target_boxes": [3, 1, 5]}, "has the box 5"),
        ({"target_boxes": [3, 1, 3]}, "share targets"),
        ({"source_box_lists": [4, 2, 3, 1, 4, -1]}, "out of range"),
        ({"source_box_starts": [0, 3, 5, 7]}, "nor pass"),
        ({"source_box_starts": [0, 5, 3, 6]}, "not fall"),
        ({"source_box_starts": [0, 3, 5]}, "needs 4"),
        ({"box_source_counts_nonchild": [0, 7, 0, 283, 11]}, "index 300"),
        ({"box_target_starts": [0, 0, 50, 70, 0]}, "index 116"),
    ],
)
def test_an_index_out_of_range_is_refused(change, message, random):
    with pytest.raises(kg.InputError, match=message):
        kg.BoxP2P(kg.laplace(3))(*particles(random, 110, 300), boxes=kg.BoxLists(**LISTS | change))


def test_a_box_far_down_the_arrays():
    """A multiple of its start would not fit 32 bits."""
    start, points = 9_000_000, np.zeros(9_000_003, np.float32)
    points[start:] = 1, 2, 4
    boxes = kg.BoxLists([0], [start], [3], [start], [3], [0, 1], [0])
    schedule = kg.transforms.Schedule(threads=64, repeat=4, block=256)
    u = kg.BoxP2P(kg.Kernel("r", 1), schedule=schedule)(points, points, boxes=boxes)
    assert u[start - 1 :].tolist() == [0, 4, 3, 5]


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULES)
def test_neighbours_that_follow_on_under_each_schedule(name, random):
    x, y, q = particles(random, 40, 330)
    x[0] = y[170]
    starts, counts = [0, 150, 150, 290], [150, 0, 140, 40]
    lists = [0, 1, 2, 3, 2, 2]
    boxes = kg.BoxLists([0, 1], [0, 33], [33, 7], starts, counts, [0, 3, 6], lists)
    u = kg.BoxP2P(kg.laplace(3), schedule=SCHEDULES[name])(x, y, q, boxes=boxes)
    assert_close(u[:33], coulomb(x[:33], y[:290], q[:290]))
    assert_close(u[33:], coulomb(x[33:], y[150:], q[150:] * np.repeat([2, 1], [140, 40])))
