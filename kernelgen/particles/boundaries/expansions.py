"""A layer potential on a smooth curve, by QBX of a given order between all pairs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from kernelgen.execution.bound import Bound
from kernelgen.execution.checks import as_count
from kernelgen.ir.plan import Add, Plan, Scratch, Step
from kernelgen.particles.boundaries.curves.chain import as_pairs
from kernelgen.particles.boundaries.curves.curve import Curve
from kernelgen.particles.boundaries.inputs import LayerInputs
from kernelgen.particles.boundaries.method import Method, matrix_by_rows
from kernelgen.particles.boundaries.upsampling import Upsampling
from kernelgen.particles.builders import plans
from kernelgen.particles.builders.matrices import MatrixSpec
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.operators.all_pairs import transposed_product
from kernelgen.particles.operators.qbx import QBX

_OTHER_SIDE = {"centers": "other_centers"}
_MOST_NODES = 1024


class Discs:
    """The expansions' radii beside a curve, and the sources that resolve them."""

    def __init__(self, curve: Curve, order: int, factor: int | None) -> None:
        self.curve, self.radii = curve, curve._radii()
        most = _MOST_NODES // curve.order
        factor = self._enough(order) if factor is None else as_count(factor, "upsampling", 1, most)
        rule = curve._panels.element.rule(2 * factor * curve.order - 1)
        self.upsampling = Upsampling(curve._panels, [rule])

    def _enough(self, order: int) -> int:
        """The upsampling at which Gauss's rule resolves the nearest expansion's last term."""
        height = float(np.min(2 * self.radii / self.curve._longest_nearby()))
        for factor in range(1, _MOST_NODES // self.curve.order + 1):
            n, terms = 2 * factor * self.curve.order, order + 1
            steepest = max(n * height / math.hypot(1, height), terms)
            growth = terms * math.log(steepest) - math.lgamma(terms + 1)
            if growth - n * math.asinh(height) < math.log(1e-13):
                return factor
        raise self.curve._refusal(
            "the curve bends too sharply, or comes too near itself, for its panels; use more"
        )

    def centers(self, inputs: LayerInputs) -> list[np.ndarray]:
        """For each side. A near target gets a centre on its own side, and a far one is its own."""
        curve = self.curve
        if inputs.is_on_nodes:
            steps = np.repeat(self.radii, curve.order)[:, None] * curve.normals
            return [curve.nodes + sign * steps for sign in inputs.signs]
        points = inputs.targets @ [1, 1j]
        panel, foot, normal = curve._project(np.where(np.isfinite(points), points, 0))
        radius, height = self.radii[panel], ((points - foot) * normal.conj()).real
        is_on = inputs.is_rounding(as_pairs(height * normal), 1e-11 * radius)
        return [
            as_pairs(
                np.where(
                    abs(points - foot) < radius,
                    foot + np.where(is_on, sign, np.sign(height)) * radius * normal,
                    points,
                )
            )
            for sign in (inputs.signs if is_on.any() else inputs.signs[:1])
        ]


class ByExpansions(Method):
    def __init__(self, qbx: QBX, discs: Discs, inputs: LayerInputs) -> None:
        self._qbx, self._upsampling = qbx, discs.upsampling
        centers, *others = discs.centers(inputs)
        values = inputs.values | inputs.at_sources(self._upsampling)
        points = inputs.targets, self._upsampling.nodes
        self.pairs = qbx._pairs(inputs.call, *points, {"centers": centers}, values)
        self._others = dict(zip(_OTHER_SIDE.values(), others, strict=False))
        self.pairs.floats |= self._others
        self._share = 1 / len(inputs.signs) if others else 1

    def geometry(self, purpose: str) -> Plan:
        tables = self._upsampling.tables(self.pairs.call.real_dtype, self._share)
        geometry = tables.after(self.pairs.geometry())
        # One call looks for sources inside the discs as it sums.
        checks = [] if purpose == "call" else self._qbx._checks(self.pairs)
        checks += [replace(check, views=_OTHER_SIDE) for check in checks if self._others]
        return replace(geometry, setup=[*geometry.setup, *checks])

    def summing(self, strengths: tuple[Strengths, ...], results: Plan, is_bound: bool) -> Plan:
        one_side = self._qbx._steps(self.pairs, strengths, is_bound)
        return Plan(self._over_sides(one_side, results.outputs))

    def matrix(self) -> Plan:
        pairs, layout = self.pairs, self.pairs.rows.layout()
        fine = plans.matrix_plan(
            MatrixSpec(pairs.call.real_dtype, pairs.interaction, "none"), layout
        )

        def finish(g: int, rows: slice, columns: np.ndarray) -> np.ndarray:
            found = self._upsampling.transposed(columns, self._share)
            return found.reshape(-1, rows.stop - rows.start)

        steps, per_target = partial(self._over_sides, fine), [*layout.per_target, *self._others]
        return matrix_by_rows(pairs, pairs.n_sources, steps, per_target, finish)

    def transposed(self, bound: Bound, vectors: np.ndarray) -> np.ndarray:
        call = bound._call.at_same_precision()
        plan = transposed_product(self.pairs, call, vectors)
        steps = self._over_sides(replace(plan, inputs={}, outputs={}), plan.outputs)
        fine = bound._run(call, Plan(steps, inputs=plan.inputs, outputs=plan.outputs))[0]
        found = self._upsampling.transposed(fine.reshape(self.pairs.n_sources, -1), self._share)
        return found.reshape(len(found) * len(fine) // self.pairs.n_sources, vectors.shape[1])

    def _over_sides(self, one_side: Plan, written: Mapping[str, tuple]) -> list[Step]:
        """The steps with the arrays that they write summed over the sides."""
        if not self._others:
            return [one_side]
        names = {name: f"other_{name}" for name in written}
        scratch = Scratch({names[name]: layout for name, layout in written.items()})
        other_side = replace(one_side, views=_OTHER_SIDE | names)
        return [one_side, scratch, other_side, *(Add(other, name) for name, other in names.items())]
