"""Interpolation from a boundary's nodes to the *sources*, the points of a rule on each panel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import loopy as lp
import numpy as np

from kernelgen.interop.scipy import sparse_matrix
from kernelgen.ir.plan import Launch, Plan, Scratch, Shape, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import unravel
from kernelgen.particles.boundaries.elements import Rule
from kernelgen.particles.boundaries.panels import Panels
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class _Upsample(KernelSpec):
    """strengths[j, k] is weights[j] times the sum over the nodes c of
    interpolation[source_rows[j], c] * density[source_panels[j], c, k], for each real column k."""

    is_irregular = True

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("interpolate", self.real_dtype)
        names = "n_sources", "n_panels", "n_nodes", "n_rows", "n_columns", "n_entries"
        n, n_panels, n_nodes, n_rows, columns, count = map(writer.size, names)
        matrix, weights = (
            writer.input("interpolation", (n_rows, n_nodes)),
            writer.input("weights", (n,)),
        )
        places = {s: writer.input(f"source_{s}s", (n,), dtype=INDEX) for s in ("panel", "row")}
        density = writer.input("density", (n_panels, n_nodes, columns))
        strengths = writer.output("strengths", (count,))
        with writer.loop("entry", count, roles.Parallel()) as entry:
            j, k = map(unravel(writer, entry, "jk", {"k": columns}).get, "jk")
            panel, row = (writer.load(name, array[j], INDEX) for name, array in places.items())
            total = writer.variable("total", 0.0)
            with writer.loop("node", n_nodes) as c:
                value = writer.fetch("value", density, panel, c, k)
                (writer.fetch("share", matrix, row, c) * value).add_to([total])
            weight = writer.fetch("weight", weights, j)
            writer.store(weight * Value(writer, writer.read(total)), strengths, entry)
        return writer.program()

    def meanings(self) -> dict[str, str]:
        return {"n_entries": "n_sources * n_columns"}


def upsampled(density: str, strengths: str, shape: Shape, dtype: np.dtype) -> list[Step]:
    """The steps from a density of this shape and type to the strengths, which hold the weights."""
    columns = math.prod(shape[1:]) * (1 + (dtype.kind == "c"))
    entries, arrays = ("n_sources", columns), {"density": density, "strengths": strengths}
    sizes = {"n_columns": (columns,), "n_entries": entries}
    launch = Launch(
        _Upsample(np.finfo(dtype).dtype), entries, arrays=arrays, sizes=sizes, is_auxiliary=True
    )
    return [Scratch({strengths: (("n_sources", *shape[1:]), dtype)}), launch]


class Upsampling:
    """Panel p has the rule `rules[choices[p]]`. The sources are those of each panel in turn."""

    def __init__(
        self, panels: Panels, rules: Sequence[Rule], choices: np.ndarray | int = 0
    ) -> None:
        choices, self._n_nodes = np.broadcast_to(choices, len(panels)), panels.element.size
        lengths = np.array([len(rule.weights) for rule in rules])
        counts = lengths[choices]
        ends = np.cumsum(counts)
        self._ranges = np.column_stack([ends - counts, ends])
        self._panels = np.repeat(np.arange(len(panels), dtype=INDEX), counts)
        shifts = ((np.cumsum(lengths) - lengths)[choices] - self._ranges[:, 0]).astype(INDEX)
        self._rows = np.arange(ends[-1], dtype=INDEX) + np.repeat(shifts, counts)
        self._table = np.vstack([panels.element.interpolation(rule.points) for rule in rules])

        self.nodes, self.normals = (np.empty((ends[-1], panels.dim)) for _ in range(2))
        self.weights = np.empty(ends[-1])
        for k, rule in enumerate(rules):
            own = np.repeat(choices == k, counts) if rules[1:] else slice(None)
            found = panels[choices == k].quadrature(rule)
            self.nodes[own], self.normals[own], self.weights[own] = found

    def tables(self, real_dtype: np.dtype, share: float = 1) -> Plan:
        """What `upsampled` reads, with this share of the weights."""
        return Plan(
            scalars={
                "n_sources": len(self.weights),
                "n_panels": len(self._ranges),
                "n_nodes": self._n_nodes,
                "n_rows": len(self._table),
            },
            inputs={
                "interpolation": (self._table, real_dtype),
                "weights": (share * self.weights, real_dtype),
                "source_panels": (self._panels, INDEX),
                "source_rows": (self._rows, INDEX),
                "source_ranges": (self._ranges, INDEX),
            },
        )

    @cached_property
    def matrix(self) -> csr_array:
        """From the nodes to the sources, without the weights."""
        count, blocks = len(self._rows), self._table[self._rows][:, None]
        return sparse_matrix(np.arange(count), self._panels, blocks, (count, len(self._ranges)))

    def transposed(self, values: np.ndarray, share: float = 1) -> np.ndarray:
        """The transpose of `upsampled`, on the host, for an array with a row for each source."""
        weighted = (share * self.weights)[:, None] * values
        return np.asarray(self.matrix.T @ weighted, values.dtype)
