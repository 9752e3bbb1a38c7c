"""Set the accuracy of the near integrals by trying them at a sample of the targets."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import EPSILON
from kernelgen.ir.plan import Step
from kernelgen.particles.boundaries.quadrature.contacts import Pairs
from kernelgen.particles.boundaries.quadrature.kernels.integrals import block_widths
from kernelgen.particles.boundaries.quadrature.near_rules import Effort, NearRules

#: The share of the tolerance that the sample may show, for the rules and again for the steps.
_ACCEPTED = 0.2
_SAMPLED, _MOST_ATTEMPTS = 12, 5


def calibrated(rules: NearRules, pairs: Pairs) -> Generator[Step, None, Effort]:
    """The first effort that both a greater one and longer steps agree with."""
    problem, approach, sample = rules.problem, rules.approach, _Sample(rules, pairs)
    effort = Effort(problem.digits)
    if not len(sample.targets):
        return effort
    for stride in approach.strides:
        effort, found = yield from sample.converged(replace(effort, stride=stride))
        if not approach.is_stepped[sample.targets].any():
            return effort
        moved = yield from rules.integrals(replace(effort, stretch=2), sample.pairs)
        allowed = sample.allowed(stride) + approach.drift(stride)[sample.targets]
        if (excess := sample.changes(found, moved) / allowed).max() <= 1:
            return effort
    worst = sample.targets[excess.argmax()]
    where = "on a corner or an edge" if approach.is_on_seam[worst] else "on the boundary"
    raise InputError(
        f"the kernel grows as r^-{problem.power:g}, and is too singular: its integral has no limit "
        f"at target {worst}, which lies {where}"
    )


class _Sample:
    """Targets at random, those that are stepped, and those beside the hardest panels."""

    def __init__(self, rules: NearRules, pairs: Pairs) -> None:
        self._rules, approach, random = rules, rules.approach, np.random.default_rng(0)
        counts = np.diff(pairs.starts)
        hardest = rules.degrees.argmax(), rules.problem.radii.argmax()
        groups = [pairs.targets[pairs.panels == panel] for panel in hardest]
        groups += map(np.flatnonzero, (counts, approach.is_stepped, approach.is_on_seam))
        drawn = (random.choice(each, min(len(each), _SAMPLED), replace=False) for each in groups)
        self.targets = np.unique(np.concatenate([*drawn]))
        counts = counts[self.targets]
        self._firsts = np.cumsum(counts) - counts
        places = np.arange(counts.sum()) + np.repeat(
            pairs.starts[self.targets] - self._firsts, counts
        )
        self.pairs = pairs.targets[places], pairs.panels[places]

    def allowed(self, stride: float) -> np.ndarray:
        problem, noise = self._rules.problem, self._rules.approach.noise(stride)[self.targets]
        return _ACCEPTED * problem.tolerance + 10 * noise + 100 * EPSILON * problem.element.size

    def converged(self, effort: Effort) -> Generator[Step, None, tuple[Effort, np.ndarray]]:
        """From this effort up, with its integrals."""
        found = yield from self._rules.integrals(effort, self.pairs)
        for _ in range(_MOST_ATTEMPTS):
            better = yield from self._rules.integrals(effort.greater(), self.pairs)
            errors = np.add.reduceat(abs(found - better).sum(axis=2), self._firsts)
            if (excess := self._relative(errors, better) / self.allowed(effort.stride)).max() <= 1:
                return effort, found
            effort, found = effort.greater(), better
        raise InputError(
            f"the integrals near target {self.targets[excess.argmax()]} do not converge. The "
            "kernel must be smooth wherever r > 0, and the panels short enough to follow it"
        )

    def changes(self, found: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """For a constant density. Another would jump between the panels."""
        return self._relative(
            abs(np.add.reduceat((found - moved).sum(axis=2), self._firsts)), found
        )

    def _relative(self, errors: np.ndarray, integrals: np.ndarray) -> np.ndarray:
        """For each target, the worst kernel's share of its size, from (targets, numbers) errors."""
        widths = np.array(block_widths(self._rules.problem.interaction))
        errors, sizes = (
            np.add.reduceat(each, np.cumsum(widths) - widths, axis=1)
            for each in (errors, np.add.reduceat(abs(integrals).sum(axis=2), self._firsts))
        )
        # A target's own terms may vanish, as a double layer's do in its plane.
        sizes = np.maximum(sizes, 1e-2 * sizes.max(axis=0))
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nan_to_num(errors / sizes).max(axis=1))
