"""Check single pairs of a sum against mpmath, with awkward ones in the lanes beside them.

A reference kernel comes from the same lowering as the tuned one, so the two can be wrong alike.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from kernelgen.codegen import compiler
from kernelgen.errors import VerificationError
from kernelgen.execution import verify
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.parameters import code_name
from kernelgen.particles.builders.sums import SumSpec
from kernelgen.particles.checks.exact_pairs import ExactPair, arithmetic_of
from kernelgen.particles.kernels.symbols import components
from kernelgen.symbolic.exact import UNKNOWN, Estimate

_SAMPLED = 6
#: The bounds are for a typical order of operations, and the kernel has its own.
_MARGIN = 8
_STRENGTHS = "strengths"


def check_pairs(job: Job, workspace: Workspace, target: compiler.Target) -> None:
    """Run the job's sum for one of its sources, at some of its targets and at awkward ones."""
    if not (job.scalars["n_targets"] and job.scalars["n_sources"]):
        return
    own: Any = job.spec
    is_direct = isinstance(own, SumSpec)
    spec = own if is_direct else SumSpec(own.real_dtype, own.interaction, own.strengths)
    probe = _probe(replace(job, spec=spec), workspace)
    code, points = compiler.tuned_code(spec, target), probe.inputs["targets"][0]
    expected = [list(_expected(probe, row)) for row in range(len(points))]

    # Alone, the ordinary pairs take the quick path. Among the others they take the careful one.
    ordinary, everything = np.arange(_SAMPLED), np.arange(len(points))
    for rows, with_specials in ((ordinary, False), (everything, False), (everything, True)):
        rows = np.resize(rows, 67)
        places, trial = np.arange(len(rows)), _with_targets(probe, rows)
        if with_specials:
            info, targets = np.finfo(spec.real_dtype), trial.inputs["targets"][0]
            targets[2::5, 0] = np.resize([np.nan, np.inf, info.max, -np.inf], len(places[2::5]))
            places = np.delete(places, places[2::5])
        outputs = verify.outputs_of(code, trial, workspace)
        results = np.hstack([output.reshape(len(rows), -1) for output in outputs])
        for result, row in zip(results[places], rows[places], strict=True):
            for got, exact in zip(result, expected[row], strict=True):
                if not exact.admits(got, _MARGIN):
                    raise VerificationError(
                        f"the kernel disagrees with mpmath: for the target {points[row].tolist()} "
                        f"and the source {probe.inputs['sources'][0][0].tolist()} it gives {got}, "
                        f"and the value is {complex(exact.value) if got.imag else exact.value}"
                    )


def _per_point(spec: Any, side: str) -> list[str]:
    data = getattr(spec.interaction, f"{side}_data")
    return [f"{side}s", *(code_name(side, k, name) for k, (name, _) in enumerate(data))]


def _probe(job: Job, workspace: Workspace) -> Job:
    """The job of one source, on the host. Its first targets are a sample of the job's own."""
    spec: Any = job.spec
    of_targets = _per_point(spec, "target") + ["centers"] * ("centers" in job.inputs)
    of_sources = _per_point(spec, "source") + [n for n in job.inputs if n.startswith(_STRENGTHS)]
    chosen = np.linspace(0, job.scalars["n_targets"] - 1, _SAMPLED).astype(int)
    inputs = {}
    for names, rows in ((of_targets, chosen), (of_sources, [job.scalars["n_sources"] // 2])):
        for name in names:
            array, dtype = job.inputs[name]
            inputs[name] = workspace.fetch(workspace.take(array, dtype))[rows], dtype
    # With these, no target leaves the source out.
    scalars = job.scalars | {"n_sources": 1, "first_target": 1}
    inputs["target_to_source"] = np.full(_SAMPLED, -1), np.dtype(np.int32)
    probe = Job(spec, scalars, inputs, job.outputs, _SAMPLED)
    if spec.interaction.order is not None:
        return probe

    (source,), sampled = inputs["sources"][0], inputs["targets"][0]
    step, along_axis = sampled[0] - source, source.copy()
    along_axis[0] = sampled[1, 0]
    with np.errstate(all="ignore"):
        awkward = [source, np.nextafter(source, np.inf), along_axis]
        awkward += [source + factor * step for factor in (1e-4, 1e-2, 1e2, 1e6)]
    probe = _with_targets(probe, np.arange(_SAMPLED + len(awkward)) % _SAMPLED)
    probe.inputs["targets"][0][_SAMPLED:] = awkward
    return probe


def _with_targets(job: Job, rows: np.ndarray) -> Job:
    names = [*_per_point(job.spec, "target"), "centers", "target_to_source"]
    return replace(
        job,
        scalars=job.scalars | {"n_targets": len(rows)},
        inputs={n: (a[rows] if n in names else a, dtype) for n, (a, dtype) in job.inputs.items()},
        outputs={n: ((len(rows), *shape[1:]), dtype) for n, (shape, dtype) in job.outputs.items()},
    )


def _values(job: Job, row: int) -> dict[sp.Symbol, complex]:
    """The parameters and the pair's data, as the kernel gets them."""
    spec: Any = job.spec
    values, real_dtype = {}, spec.real_dtype.type
    for k, name in enumerate(spec.interaction.parameters):
        stem = code_name("p", k, name)
        keys = [stem] if stem in job.scalars else [f"{stem}_re", f"{stem}_im"]
        parts = [float(real_dtype(job.scalars[key])) for key in keys]
        values[sp.Symbol(name)] = complex(*parts) if parts[1:] else parts[0]
    for side, index in (("target", row), ("source", 0)):
        for k, (name, width) in enumerate(getattr(spec.interaction, f"{side}_data")):
            array = job.inputs[code_name(side, k, name)][0]
            values |= zip(components(name, width), array[index].tolist(), strict=True)
    return values


def _expected(job: Job, row: int) -> Iterator[Estimate]:
    """Each number of the target's results, in order."""
    spec: Any = job.spec
    order, target = spec.interaction.order, job.inputs["targets"][0][row].tolist()
    center = target if order is None else job.inputs["centers"][0][row].tolist()
    source = job.inputs["sources"][0][0].tolist()
    pair = ExactPair(center, source, _values(job, row), arithmetic_of(spec.real_dtype))
    is_finite = np.isfinite([*target, *center, *source]).all()
    for kernel, given in zip(spec.interaction.kernels, spec.strengths, strict=True):
        shape = len(kernel[0]), given.count
        weights = (
            job.inputs[f"{_STRENGTHS}{given.array}"][0]
            if given.array is not None
            else np.ones(shape)
        )
        for entries in kernel:
            values = [
                UNKNOWN
                if not is_finite
                else pair.value(entry)
                if order is None
                else pair.expanded(entry, target, order)
                for entry in entries
            ]
            for side in weights.reshape(shape).T.tolist():
                yield _reduced(spec.reduction, pair, values, side)


def _reduced(
    reduction: str, pair: ExactPair, values: list[Estimate | None], weights: list[complex]
) -> Estimate:
    """What a reduction makes of its only term."""
    mp, evaluation, first = pair.mp, pair.evaluation, values[0]
    if any(value and value.error == np.inf for value in values) or not np.isfinite(weights).all():
        return UNKNOWN
    if reduction.startswith("arg"):
        return Estimate(mp.mpf(0 if first else -1))
    if any(value and mp.isnan(value.value) for value in values):
        return Estimate(mp.nan) if all(weights) else UNKNOWN
    if reduction == "sum":
        pairs = zip(values, map(Estimate, map(mp.convert, weights)), strict=True)
        return evaluation.sum([evaluation.product([v or Estimate(mp.zero), q]) for v, q in pairs])
    if first is None or weights[0].real <= 0:
        return UNKNOWN
    return evaluation.sum([first, Estimate(mp.log(weights[0]))])
