"""Keep the tolerance: tighten the expansions until the measured error is within it."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from kernelgen.ir.plan import Host, HostStep, Plan, Scratch, Step
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.fmm.evaluation import evaluation
from kernelgen.particles.fmm.layout import Direct, Layout, lay_out
from kernelgen.particles.fmm.problem import Problem
from kernelgen.particles.fmm.sampling import Sample

#: The plan's scalar that holds the `Setup`.
SETUP = "fast sum"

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
    setup: Setup = host.scalars[SETUP]
    if isinstance(setup.layout, Direct) or host.is_sample:
        return
    sample = Sample(problem, strengths, host)
    error = yield from sample.error()
    if _ACCEPTED < error / problem.tolerance < 2 * _ACCEPTED:
        # One target at the corner of a box can do that, and more targets cost less than a new sum.
        error = yield from sample.widened().error()
    if error <= _ACCEPTED * problem.tolerance:
        return
    if np.isnan(error):
        setup = Setup(_direct_for(error), setup.aim)
    else:
        aim = _tighter(problem, setup.aim, error / _ACCEPTED)
        setup = yield from _calibrated(problem, host, aim)
    yield evaluation(problem, setup.layout, strengths)
    if isinstance(setup.layout, Direct):
        _warn(host, setup.layout.complaint)
        return
    error = yield from Sample(problem, strengths, host).error()
    if not error <= problem.tolerance:
        _warn(
            host,
            f"the terms of this sum cancel, so it errs by {error:.1e} of its size, though by only "
            f"{setup.error:.1e} with strengths of random sign. P2P loses fewer digits",
        )


def _calibrated(problem: Problem, host: Host, aim: float) -> Generator[Step, None, Setup]:
    """The first layout from this aim down that keeps the tolerance for random strengths."""
    for attempt in range(1, _MOST_ATTEMPTS + 1):
        layout = yield from lay_out(host, problem, aim)
        if isinstance(layout, Direct):
            return Setup(layout, aim)
        errors: list[float] = []
        yield _trial(problem, layout, errors)
        error, unlucky = errors
        worst = float(np.max([error / _ACCEPTED, unlucky]))
        is_last = attempt == _MOST_ATTEMPTS or aim == _lowest_aim(problem) or np.isnan(error)
        if worst <= problem.tolerance or is_last:
            break
        aim = _tighter(problem, aim, worst)
    # A draw that cancels beyond the best expansions' reach costs a direct sum its digits too.
    if error <= _ACCEPTED * problem.tolerance:
        return Setup(layout, aim, error)
    return Setup(_direct_for(error), aim)


def _direct_for(error: float) -> Direct:
    reason = f"the expansions err by {error:.1e} on these points, which is above the tolerance"
    if np.isnan(error):
        reason = "a strength or a point's factor is too large for the expansions, or is NaN"
    return Direct(f"all pairs are summed directly, because {reason}")


def _first_aim(problem: Problem) -> float:
    return max(_AIMS[problem.interaction.dim] * problem.tolerance, _lowest_aim(problem))


def _lowest_aim(problem: Problem) -> float:
    return _ROUNDINGS[problem.real_dtype.itemsize] * float(np.finfo(problem.real_dtype).eps)


def _tighter(problem: Problem, aim: float, error: float) -> float:
    """By a power of 2, so that the tables serve again."""
    octaves = np.ceil(np.log2(1.5 * error / problem.tolerance)).clip(1, 8)
    return max(aim / 2 ** float(octaves), _lowest_aim(problem))


def _trial(problem: Problem, layout: Layout, errors: list[float]) -> Plan:
    """A sum with random strengths, which appends its error and that of an unlucky draw."""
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
        sample = Sample(problem, strengths, host)
        errors.append((yield from sample.error()))
        errors.append((yield from sample.unlucky_error()))

    steps: list[Step] = [Scratch(results), evaluation(problem, layout, strengths)]
    return Plan([*steps, HostStep("measures the error", measure)], inputs=inputs)


def _warn(host: Host, complaint: str) -> None:
    if complaint:
        host.warn(f"FMM: {complaint}")
