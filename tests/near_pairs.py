"""The pairs within a cutoff, by trying every image with NumPy."""

import itertools
from collections import namedtuple

import numpy as np

Pairs = namedtuple("Pairs", "rows columns shifts d r")

TILTED = np.array([[1.0, 0.1, -0.2], [0.4, 1.1, 0.0], [-0.3, 0.45, 0.9]])


def all_pairs(x, y, cutoff=0, cell=None, target_cutoff=0, source_cutoff=0, left_out=()):
    """A row of zeros in the cell is open. `left_out` has the (i, j) whose nearest image is."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    dim = x.shape[1]
    cell = np.zeros((dim, dim)) if cell is None else np.asarray(cell, float)
    reach = np.maximum.outer(np.zeros(len(x)) + target_cutoff, np.zeros(len(y)) + source_cutoff)
    reach, inverse = np.maximum(reach, cutoff), np.linalg.pinv(cell)
    gaps = x[:, None] - y
    nearest = np.round(gaps @ inverse)
    lengths = np.linalg.norm(inverse, axis=0) * cell.any(axis=1)
    counts = [int(reach.max(initial=0) * n + 0.5001) if n else 0 for n in lengths]
    near = itertools.product(*([-2, -1, 0, 1, 2] if n and len(left_out) else [0] for n in lengths))
    least = np.min(
        [np.linalg.norm(gaps - (nearest + step) @ cell, axis=2) for step in near], axis=0
    )
    is_listed, found = np.zeros(reach.shape, bool), []
    is_listed[tuple(np.reshape(left_out, (-1, 2)).astype(int).T)] = True
    for step in itertools.product(*(range(-n, n + 1) for n in counts)):
        d = gaps - (nearest + step) @ cell
        r = np.linalg.norm(d, axis=2)
        counts_in = (r <= reach) & ~(is_listed & (r <= least + 1e-9))
        found.append((*np.nonzero(counts_in), (nearest + step)[counts_in], d[counts_in]))
    rows, columns, shifts, d = map(np.concatenate, zip(*found, strict=True))
    return Pairs(rows, columns, shifts.astype(int), d, np.linalg.norm(d, axis=1))


def summed(pairs, terms, count):
    total = np.zeros((count, *np.shape(terms)[1:]), np.result_type(terms))
    np.add.at(total, pairs.rows, terms)
    return total


def as_table(rows, columns, shifts, *_):
    """The pairs in one order, whatever they came in."""
    table = np.column_stack([rows, columns, shifts])
    return table[np.lexsort(table.T[::-1])]
