"""One call of an operator, checked and described, before any device is involved."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime.backend import Array

#: An array, or a tuple of columns to put side by side.
Source = Any


def shape_of(source: Source) -> tuple[int, ...]:
    return (source[0].shape[0], len(source)) if isinstance(source, tuple) else tuple(source.shape)


@dataclass(frozen=True)
class ChunkAxis:
    """How a job falls into independent pieces, along the first axis of all its outputs."""

    total: int
    #: The scalar that is in proportion to the number of rows.
    count: str
    #: The scalar that tells a piece the number of its first row, if it needs to know.
    first: str | None
    #: The inputs that have one entry for each row.
    inputs: tuple[str, ...]
    #: The most arithmetic operations that one row may take, roughly.
    work: float
    #: The most rows in one launch.
    limit: int = 2**30


@dataclass
class Job:
    spec: KernelSpec
    scalars: dict[str, Any]
    #: By the kernel's names: each input with the type that the kernel reads.
    inputs: dict[str, tuple[Source, np.dtype]]
    #: By the kernel's names: the shape and type that each output has for the caller.
    outputs: dict[str, tuple[tuple[int, ...], np.dtype]]
    #: The lengths of the parallel loops together, and of the reduction.
    iterations: int
    terms: int = 1
    rows: ChunkAxis | None = None
    #: For each input of indices, the lowest allowed and the number of things that it indexes.
    index_ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    #: Where the outputs go. Left empty, the launch allocates them.
    destinations: list[Array] = field(default_factory=list)

    def nudged(self, fetch: Callable[[Array], np.ndarray]) -> list[Job]:
        """Jobs that differ from this one as rounding might make it, if that can show in a result.

        `fetch` brings an input to the host.
        """
        return []

    def piece(self, start: int, stop: int) -> Job:
        """The job of the rows from `start` to `stop`."""
        assert self.rows
        total, scalars = self.rows.total, dict(self.scalars)
        scalars[self.rows.count] = scalars[self.rows.count] // total * (stop - start)
        if self.rows.first:
            scalars[self.rows.first] += start

        def cut(source: Source) -> Source:
            if isinstance(source, tuple):
                return tuple(map(cut, source))
            each = source.shape[0] // total
            return source[start * each : stop * each]

        return replace(
            self,
            iterations=self.iterations // total * (stop - start),
            scalars=scalars,
            rows=replace(self.rows, total=stop - start),
            inputs={
                name: (cut(source) if name in self.rows.inputs else source, dtype)
                for name, (source, dtype) in self.inputs.items()
            },
            outputs={
                name: ((shape[0] // total * (stop - start), *shape[1:]), dtype)
                for name, (shape, dtype) in self.outputs.items()
            },
            destinations=list(map(cut, self.destinations)),
        )
