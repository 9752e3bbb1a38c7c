"""A layer potential to a tolerance: the fast sum of a smooth rule, plus sparse corrections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.bound import Bound
from kernelgen.interop.scipy import Product, sparse_matrix
from kernelgen.ir.dtypes import DOUBLE
from kernelgen.ir.plan import Host, HostStep, Launch, Plan, Scratch, Step
from kernelgen.particles.boundaries.inputs import LayerInputs
from kernelgen.particles.boundaries.method import Method, matrix_by_rows
from kernelgen.particles.boundaries.quadrature.kernels.corrections import CorrectSpec
from kernelgen.particles.boundaries.quadrature.problem import LayerProblem
from kernelgen.particles.boundaries.quadrature.setup import UPSAMPLING, setup_step
from kernelgen.particles.builders import plans
from kernelgen.particles.builders.matrices import MatrixSpec
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.fmm import plans as fast
from kernelgen.particles.fmm.problem import Problem
from kernelgen.particles.operators.arguments.inputs import PairInputs
from kernelgen.particles.operators.fmm import FMM, TIGHTEST
from kernelgen.particles.operators.p2p import P2P
from kernelgen.symbolic.lowering.tape import INDEX

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class _SmoothSum(FMM):
    def _problem(self, pairs: PairInputs, is_bound: bool) -> Problem:
        return replace(super()._problem(pairs, is_bound), serves_layer=True)


class ByCorrections(Method):
    #: Made when it is first needed.
    _adjoint: tuple[csr_array, Product] | None = None

    def __init__(self, direct: P2P, tolerance: float, inputs: LayerInputs) -> None:
        if not (is_finite := np.isfinite(inputs.targets).all(axis=1)).all():
            raise InputError(f"target {is_finite.argmin()} has a coordinate that is not finite")
        # The corrections cancel the near terms of the sum, which float32 would not survive.
        inputs.call.compute_in_float64()
        self._kernels, self._inputs = direct._kernels, inputs
        # The setup puts the sources in the nodes' place.
        self.pairs = direct._pairs(
            inputs.call, inputs.targets, inputs.boundary.nodes, {}, inputs.values
        )
        self._problem = problem = LayerProblem(inputs, self.pairs, tolerance)
        lengths = 4 * np.median(problem.radii, keepdims=True)
        self._fast = Problem(
            DOUBLE,
            problem.interaction,
            "listed",
            max(float(2 ** np.floor(np.log2(problem.tolerance_at(lengths)[0] / 1.5))), TIGHTEST),
            are_same=False,
            parameters=problem.parameters,
            is_bound=True,
            serves_layer=True,
        )

    def geometry(self, purpose: str) -> Plan:
        setup = [setup_step(self._problem)]
        if purpose != "matrix":
            setup.append(fast.binding_setup(replace(self._fast, is_bound=purpose == "bind")))
        none = np.full(self.pairs.n_targets, -1, INDEX)
        plan = Plan(scalars={"n_pairs": len(none)}, inputs={"target_to_source": (none, INDEX)})
        plan.setup, plan.setup_share = setup, 1 if purpose == "bind" else 0.9
        return plan.after(self.pairs.geometry())

    def summing(self, strengths: tuple[Strengths, ...], results: Plan, is_bound: bool) -> Plan:
        smooth = {name: f"smooth_{name}" for name in results.outputs}
        steps: list[Step] = [
            Scratch({smooth[name]: layout for name, layout in results.outputs.items()}),
            replace(fast.bound_plan(self._fast, strengths), views=smooth),
        ]
        interaction, size = self.pairs.interaction, self._problem.element.size
        for g, (name, (shape, _)) in enumerate(results.outputs.items()):
            rows, given, count = interaction.kernels[g], strengths[g], math.prod(shape)
            arrays = {"corrections": f"corrections{g}", "density": f"density{given.array}"}
            sizes = {"height": len(rows), "width": size * len(rows[0]), "n_sides": given.count}
            launch = Launch(
                CorrectSpec(DOUBLE, interaction.is_complex[g], given.is_complex),
                (count,),
                arrays=arrays | {"smooth": smooth[name], "result": name},
                scalars=sizes | {"n_entries": count},
                is_auxiliary=True,
            )
            steps.append(launch)
        return Plan(steps)

    def matrix(self) -> Plan:
        return Plan([HostStep("forms the matrix by blocks of rows", self._matrix_steps)])

    def _matrix_steps(self, host: Host) -> Sequence[Step]:
        upsampling, layout = host.scalars[UPSAMPLING], self.pairs.rows.layout()
        corrections = [self._corrections(host, g) for g in range(len(self._kernels))]
        layout = replace(layout, per_target=(*layout.per_target, "target_to_source"))
        fine = plans.matrix_plan(MatrixSpec(DOUBLE, self.pairs.interaction, "listed"), layout)

        def finish(g: int, rows: slice, columns: np.ndarray) -> np.ndarray:
            near = corrections[g][rows].T.toarray()
            return np.asarray(near + upsampling.transposed(columns).reshape(near.shape))

        count = len(upsampling.weights)
        return [matrix_by_rows(self.pairs, count, lambda _: [fine], layout.per_target, finish)]

    def _corrections(self, host: Host, kernel: int) -> csr_array:
        count, height, *widths = (blocks := host.fetch(f"corrections{kernel}")).shape
        blocks = blocks.reshape(count, height, math.prod(widths))
        counts = self.pairs.n_targets, len(self._problem.panels)
        rows = np.repeat(np.arange(counts[0]), np.diff(host.fetch("pair_ranges"))[:, 0])
        return sparse_matrix(rows, host.fetch("pair_panels"), blocks, counts)

    def transposed(self, bound: Bound, vectors: np.ndarray) -> np.ndarray:
        corrections, smooth = self._adjoint = self._adjoint or self._transposed_parts(bound)
        upsampling, near = bound._scope.scalars[UPSAMPLING], corrections.T @ vectors
        fine = smooth(vectors).reshape(len(upsampling.weights), -1)
        total = near + upsampling.transposed(fine).reshape(near.shape)
        return np.asarray(total, bound._call.result_type(total.dtype))

    def _transposed_parts(self, bound: Bound) -> tuple[csr_array, Product]:
        """The corrections, and the product with the smooth sum's transpose."""
        host, (kernel,) = bound._scope, self._kernels
        targets, left_out = host.fetch("targets"), host.fetch("target_to_source")
        upsampling = host.scalars[UPSAMPLING]
        options: Any = {"exclude_self": True, "device": host.device, "dtype": DOUBLE}
        values = self._inputs.values | self._inputs.at_sources(upsampling)

        # A source can leave out only one target. The others that left it out are summed directly.
        inverse = np.full(len(upsampling.weights) + 1, -1)
        inverse[left_out] = np.arange(len(targets))
        is_rest = (left_out >= 0) & (inverse[left_out] != np.arange(len(targets)))
        swapped = _SmoothSum(kernel._swapped(True), self._fast.tolerance, **options)
        most = swapped._product(
            swapped.bind(
                upsampling.nodes, targets, target_to_source=inverse[:-1], parameters=values
            )
        )
        if not is_rest.any():
            return self._corrections(host, 0), most
        values |= {name: values[name][is_rest] for name, _ in self.pairs.interaction.target_data}
        rest = P2P(kernel, **options).as_linear_operator(
            targets[is_rest],
            upsampling.nodes,
            target_to_source=left_out[is_rest],
            parameters=values,
        )
        rows = np.repeat(is_rest, len(self.pairs.interaction.kernels[0]))
        return self._corrections(host, 0), lambda v: most(v * ~rows[:, None]) + rest.T @ v[rows]
