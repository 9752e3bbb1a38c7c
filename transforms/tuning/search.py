"""Look for a faster schedule by changing one thing at a time, within a budget of time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import loopy as lp
from tqdm import tqdm

from kernelgen.errors import InputError, VerificationError
from kernelgen.transforms import nest, roles
from kernelgen.transforms.device import Device
from kernelgen.transforms.passes.lanes.unroll_and_jam import row_invariants
from kernelgen.transforms.passes.sums.split_reduction import may_split
from kernelgen.transforms.schedule import Schedule

#: A schedule must be this much faster to win, since a smaller gain may be noise.
_MARGIN = 1.03
#: Longer blocks would cost a float32 sum its stated accuracy.
_LONGEST_BLOCK = {4: 128, 8: 512}

#: Runs a kernel once, and waits for it.
Run = Callable[[], object]


@dataclass(frozen=True)
class Trial:
    schedule: Schedule
    #: The best time of one run, or infinity for a schedule that was rejected.
    seconds: float
    #: Why it was rejected.
    problem: str = ""


@dataclass(frozen=True)
class Report:
    """What a search found. It prints as a table."""

    best: Schedule
    #: In the order they were tried, the default first.
    trials: tuple[Trial, ...]
    #: The iterations of the innermost loop in one run.
    work: float

    def __repr__(self) -> str:
        def varies(name: str) -> bool:
            return len({getattr(trial.schedule, name) for trial in self.trials}) > 1

        names = [
            f.name
            for f in fields(Schedule)
            if varies(f.name) or getattr(self.best, f.name) != f.default
        ]
        rows = [[*names, "ms", "G/s", ""]]
        for trial in sorted(self.trials, key=lambda trial: trial.seconds):
            marks = ["best"] * (trial.schedule == self.best) + ["default"] * (
                trial is self.trials[0]
            )
            figures = [f"{1e3 * trial.seconds:.4g}", f"{self.work / trial.seconds / 1e9:.4g}"]
            rows.append(
                [
                    *(str(getattr(trial.schedule, name)) for name in names),
                    *(["", ""] if trial.problem else figures),
                    trial.problem or ", ".join(marks),
                ]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in rows
        )


def neighbours(
    schedule: Schedule, device: Device, knobs: Sequence[str], real_bytes: int
) -> Iterator[Schedule]:
    """The legal schedules that differ in one of `knobs`."""
    for knob in knobs:
        value, step = getattr(schedule, knob), 4 if knob == "parts" else 2
        for changed in [not value] if isinstance(value, bool) else [value * step, value // step]:
            try:
                candidate = replace(schedule, **{knob: changed})
            except InputError:
                continue
            if knob == "block" and changed > max(_LONGEST_BLOCK[real_bytes], value):
                continue
            if candidate.threads * candidate.row_threads <= device.max_threads:
                yield candidate


def search(
    default: Schedule,
    around: Callable[[Schedule], Iterator[Schedule]],
    prepare: Callable[[Schedule], Run],
    work: float,
    budget: float,
    progress: bool,
) -> Report:
    """`prepare` builds a schedule's kernel, and raises unless it matches the reference."""
    if (
        isinstance(budget, bool)
        or not isinstance(budget, int | float)
        or not 0 <= budget < math.inf
    ):
        raise InputError(f"budget must be a number of seconds, not {budget!r}")
    start = time.monotonic()
    best, runs, problems = default, {default: prepare(default)}, {}
    #: Times relative to the default's. Each is taken beside the best, so that both meet one noise.
    ratios, (unit,) = {default: 1.0}, _time([runs[default]])
    longest = time.monotonic() - start
    with tqdm(
        total=budget, disable=not progress, leave=False, bar_format="tuning {bar} {desc}"
    ) as bar:
        while (began := time.monotonic()) - start + longest < budget:
            ranked = sorted(runs, key=lambda schedule: (schedule != best, ratios[schedule]))
            candidate = next(
                (c for parent in ranked for c in around(parent) if c not in ratios), None
            )
            if candidate is None:
                break
            try:
                run = prepare(candidate)
            except Exception as error:  # loopy, isl and the drivers each have their own kinds
                ratios[candidate] = math.inf
                problems[candidate] = (
                    "wrong result" if isinstance(error, VerificationError) else "did not build"
                )
            else:
                runs[candidate], (theirs, ours) = run, _time([runs[best], run])
                if theirs > _MARGIN * ours:
                    theirs, ours = _time([runs[best], run], rounds=7)
                ratios[candidate] = ratios[best] * ours / theirs
                best = candidate if theirs > _MARGIN * ours else best
            longest = max(longest, time.monotonic() - began)
            bar.set_description_str(
                f"{len(ratios)} schedules, the best {1 / ratios[best]:.2f}x the default"
            )
            bar.update(min(time.monotonic() - start, budget) - bar.n)
    if best != default:
        unit, seconds = _time([runs[default], runs[best]], rounds=7)
        ratios[best] = seconds / unit
        best = best if unit > _MARGIN * seconds else default
    return Report(
        best, tuple(Trial(s, unit * r, problems.get(s, "")) for s, r in ratios.items()), work
    )


def _time(runs: Sequence[Run], rounds: int = 3) -> list[float]:
    """The best time of each. They take turns, for at least `rounds` and a little while."""
    best, until = [math.inf] * len(runs), time.perf_counter() + 0.02 * rounds
    while rounds > 0 or time.perf_counter() < until:
        for k, run in enumerate(runs):
            began = time.perf_counter()
            run()
            best[k] = min(best[k], time.perf_counter() - began)
        rounds -= 1 + int(sum(best) / 0.2)
    return best


def knobs_for(program: lp.TranslationUnit, device: Device, language: str = "opencl") -> list[str]:
    """The fields of a schedule that change this plain program's code, the likeliest first."""
    kernel = program.default_entrypoint
    on_cpu = device.kind == "cpu" and language == "opencl"
    knobs = ["repeat", "lanes" if on_cpu else "threads"]
    if nest.loops_with(kernel, roles.Tiled):
        knobs += ["rows", "passes" if on_cpu else "row_threads", "block", "unroll"]
        return knobs + ["staged"] * (not on_cpu)
    if not nest.loops_with(kernel, roles.Reduction):
        return knobs + ["threads"] * on_cpu + ["rows"] * bool(row_invariants(kernel))
    knobs += ["unroll", "staged" if on_cpu else "prefetch", "block", "speculate"]
    knobs += ["divider" if on_cpu else "transposed"]
    return knobs + ["parts"] * may_split(kernel)
