"""The table of small matrix products that all translations are, and its launches."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kernelgen.ir.plan import Scalars
from kernelgen.particles.fmm.compression.expansions import STEP
from kernelgen.symbolic.lowering.tape import INDEX


class Job(NamedTuple):
    """totals[rows[:, 1]] += vectors[rows[:, 0]] @ table, with factors for the table's two axes.

    A field may be an array, for many jobs.
    """

    first_row: Any
    n_rows: Any
    n_terms: Any
    n_columns: Any
    table_start: Any
    table_stride: Any
    term_factors: Any
    column_factors: Any
    #: A row's numbers start at `base + stride * its index`.
    vector_base: Any
    vector_stride: Any
    total_base: Any
    total_stride: Any

    def stacked(self) -> np.ndarray:
        """(jobs, fields)."""
        table = np.empty((*np.broadcast(*self).shape, len(self)), int)
        for k, field in enumerate(self):
            table[..., k] = field
        return table.reshape(-1, len(self))

    def in_steps(self) -> Job:
        """One job, as several of `STEP` columns."""
        first = np.arange(0, self.n_columns, STEP)
        return self._replace(
            n_columns=np.minimum(self.n_columns - first, STEP),
            table_start=self.table_start + first,
            column_factors=self.column_factors + first,
            total_base=self.total_base + first,
        )


class Stage(NamedTuple):
    """The plan's names for the arrays of some jobs."""

    rows: str
    vectors: str
    totals: str


class Batch(NamedTuple):
    """The jobs of one launch."""

    stage: Stage
    first_job: int
    n_jobs: int
    most_terms: int
    #: One job with the multiply-adds of the stage's mean launch.
    typical: Scalars


class Jobs:
    """All the jobs of a sum, in the order of their launches."""

    def __init__(self) -> None:
        self._jobs: list[np.ndarray] = []
        self._launches: list[np.ndarray] = []
        #: The stage of each launch.
        self._stages: list[Stage] = []
        self.multiply_adds = 0.0

    def add(self, stage: Stage, jobs: np.ndarray, launches: np.ndarray | None = None) -> None:
        """Add stacked jobs of any number of rows: one launch, or several that count from 0."""
        launches = np.zeros(len(jobs), int) if launches is None else launches
        self._jobs.append(jobs)
        self._launches.append(len(self._stages) + launches)
        self._stages += [stage] * (int(launches.max(initial=0)) + 1)

    def finished(self, most_rows: int) -> tuple[np.ndarray, list[Batch]]:
        """The table of the jobs that do anything, cut to so many rows, and its launches."""
        jobs, launches = np.vstack(self._jobs), np.concatenate(self._launches)
        job = Job(*jobs.T)
        sizes = job.n_rows * job.n_terms * job.n_columns
        self.multiply_adds = float(sizes.sum())
        counts = np.where(sizes > 0, -(-job.n_rows // most_rows), 0)
        origins = np.repeat(np.arange(len(jobs)), counts)
        skipped = most_rows * (np.arange(len(origins)) - (counts.cumsum() - counts)[origins])
        # Jobs that follow each other then read the same rows.
        keys = (launches << 32 | job.first_row)[origins] + skipped
        order = np.argsort(keys, kind="stable")
        table, skipped = jobs.astype(INDEX).take(origins[order], axis=0), skipped[order]
        table[:, 0] += skipped
        table[:, 1] = np.minimum(table[:, 1] - skipped, most_rows)

        stages = list(dict.fromkeys(self._stages))
        of_launches = np.array([stages.index(stage) for stage in self._stages])
        per_launch = np.bincount(launches, counts, len(of_launches)).astype(int)
        of_jobs, batches, first = of_launches[launches], [], 0
        most_terms = np.zeros(len(stages), int)
        np.maximum.at(most_terms, of_jobs, job.n_terms)
        work = np.bincount(of_jobs, sizes, len(stages))
        used = np.bincount(of_launches, per_launch > 0)
        for k, count in zip(of_launches.tolist(), per_launch.tolist(), strict=True):
            if count:
                terms = int(most_terms[k])
                rows = round(work[k] / (used[k] * terms * STEP))
                typical = {"n_jobs": 1, "row_end": rows, "column_end": STEP, "term_end": terms}
                batches.append(Batch(stages[k], first, count, terms, typical))
            first += count
        return table, batches
