"""Keep the tolerance: measure the error against direct sums at some targets, and tighten."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelgen.ir.plan import Host, HostStep, Plan, Scratch, Step
from kernelgen.particles.builders.totals import Strengths
from kernelgen.particles.fmm.evaluation import evaluation
from kernelgen.particles.fmm.layout import Direct, Layout, lay_out
from kernelgen.particles.fmm.problem import Problem
from kernelgen.particles.fmm.rows import gather
from kernelgen.symbolic.lowering.tape import INDEX

#: The plan's scalar that holds the `Setup`.
SETUP = "fast sum"

_SAMPLES = 128
#: The share of the tolerance that the expansions aim at, by dimension. The error varies with the
#: strengths, and the more so in few dimensions, where a digit also costs little.
_AIMS = {1: 0.02, 2: 0.1, 3: 0.35}
#: The share that a sample may show. The rest is for the targets that are not in it.
_ACCEPTED = 0.6
#: No expansion is better than so many roundings.
_ROUNDINGS = {4: 4, 8: 400}
_MOST_ATTEMPTS = 3


class Setup(NamedTuple):
    layout: Layout | Direct
    #: What the expansions were fitted to, and what was then measured.
    aim: float
    error: float = 0.0


def set_up(problem: Problem, host: Host) -> Iterator[Step]:
    """For a single call, which then checks its own result."""
    aim = _first_aim(problem)
    layout = yield from lay_out(host, problem, aim)
    host.scalars[SETUP] = Setup(layout, aim)
    _warn(host, layout.complaint)


def set_up_for_any_strengths(problem: Problem, host: Host) -> Iterator[Step]:
    setup = host.scalars[SETUP] = yield from _calibrated(problem, host, _first_aim(problem))
    _warn(host, setup.layout.complaint)


def check(problem: Problem, strengths: tuple[Strengths, ...], host: Host) -> Iterator[Step]:
    """Sum again if the results miss the tolerance."""
    first: Setup = host.scalars[SETUP]
    if isinstance(first.layout, Direct) or host.is_sample:
        return
    error = yield from _measured(problem, strengths, host)
    if error <= _ACCEPTED * problem.tolerance:
        return
    setup = yield from _calibrated(problem, host, _tighter(problem, first.aim, error))
    yield evaluation(problem, setup.layout, strengths)
    if isinstance(setup.layout, Direct):
        _warn(host, setup.layout.complaint)
    elif not (error := (yield from _measured(problem, strengths, host))) <= problem.tolerance:
        _warn(
            host,
            f"the terms of this sum cancel, so it errs by {error:.1e} of its size, though by only "
            f"{setup.error:.1e} with strengths of random sign. P2P loses fewer digits",
        )


def _calibrated(problem: Problem, host: Host, aim: float) -> Generator[Step, None, Setup]:
    """The first layout from this aim down that keeps the tolerance for random strengths."""
    for _ in range(_MOST_ATTEMPTS):
        layout = yield from lay_out(host, problem, aim)
        if isinstance(layout, Direct):
            return Setup(layout, aim)
        errors: list[float] = []
        yield _trial(problem, layout, errors)
        if errors[0] <= _ACCEPTED * problem.tolerance:
            return Setup(layout, aim, errors[0])
        if aim == (aim := _tighter(problem, aim, errors[0])):
            break
    reason = f"the expansions err by {errors[0]:.1e} on these points, which is above the tolerance"
    return Setup(Direct(f"all pairs are summed directly, because {reason}"), aim)


def _first_aim(problem: Problem) -> float:
    return max(_AIMS[problem.interaction.dim] * problem.tolerance, _lowest_aim(problem))


def _lowest_aim(problem: Problem) -> float:
    return _ROUNDINGS[problem.real_dtype.itemsize] * float(np.finfo(problem.real_dtype).eps)


def _tighter(problem: Problem, aim: float, error: float) -> float:
    """By a power of 4, so that the tables serve again."""
    excess = np.nan_to_num(2 * error / (_ACCEPTED * problem.tolerance), nan=np.inf)
    return max(aim / 4 ** float(np.ceil(np.log2(excess) / 2).clip(1, 4)), _lowest_aim(problem))


def _trial(problem: Problem, layout: Layout, errors: list[float]) -> Plan:
    """A sum with random strengths, which appends its error."""
    random, kernels = np.random.default_rng(0), problem.interaction.kernels
    m, n, real_dtype = layout.points.n_targets, layout.points.n_sources, problem.real_dtype
    widths = list(dict.fromkeys(len(rows[0]) for rows in kernels))
    strengths = tuple(Strengths(widths.index(len(rows[0])), 1, False) for rows in kernels)
    inputs = {
        f"strengths{k}": (random.random((n, width), np.float32) - 0.5, real_dtype)
        for k, width in enumerate(widths)
    }
    results = {
        f"result{g}": ((m, len(kernels[g])), problem.result_type(g, given))
        for g, given in enumerate(strengths)
    }

    def measure(host: Host) -> Iterator[Step]:
        errors.append((yield from _measured(problem, strengths, host)))

    steps: list[Step] = [Scratch(results), evaluation(problem, layout, strengths)]
    return Plan([*steps, HostStep("measures the error", measure)], inputs=inputs)


def _measured(
    problem: Problem, strengths: tuple[Strengths, ...], host: Host
) -> Generator[Step, None, float]:
    """The worst kernel's error in the relative 2-norm, over the entries whose sum is finite."""
    m, kernels = host.scalars["n_targets"], problem.interaction.kernels
    chosen = np.random.default_rng(0).choice(m, min(m, _SAMPLES), replace=False)
    host.define("sample", chosen, INDEX)
    arrays = problem.arrays("target")
    views: dict[str, str] = {name: f"sampled_{name}" for name in arrays}
    for name, (width, dtype) in arrays.items():
        yield from gather(name, (m, width), dtype, "sample", len(chosen), views[name])
    if problem.exclusion == "same":
        problem, views["target_to_source"] = replace(problem, exclusion="listed"), "sample"
    for g, given in enumerate(strengths):
        shape, dtype = (len(kernels[g]), given.count), problem.result_type(g, given)
        yield from gather(f"result{g}", (m, *shape), dtype, "sample", len(chosen), f"fast{g}")
        yield Scratch({f"exact{g}": ((len(chosen), *shape), dtype)})
        views[f"result{g}"] = f"exact{g}"
    yield replace(problem.direct(strengths), scalars={"n_targets": len(chosen)}, views=views)
    pairs = ((host.fetch(f"fast{g}"), host.fetch(f"exact{g}")) for g in range(len(kernels)))
    return float(np.max([_relative_error(*pair) for pair in pairs]))


def _relative_error(fast: np.ndarray, exact: np.ndarray) -> float:
    """Of the worst right-hand side, for (targets, components, right-hand sides)."""
    with np.errstate(all="ignore"):
        gap, size = (
            np.hypot.reduce(np.where(np.isfinite(exact), np.abs(each), 0), (0, 1), float)
            for each in (fast - exact, exact)
        )
        return float(np.where(gap == 0, 0, gap / size).max(initial=0))


def _warn(host: Host, complaint: str) -> None:
    if complaint:
        host.warn(f"FMM: {complaint}")
