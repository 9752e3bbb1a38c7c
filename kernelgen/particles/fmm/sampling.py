"""Measure a fast sum's error against direct sums at some of its targets."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace

import loopy as lp
import numpy as np

from kernelgen.ir.plan import Host, Scratch, Shape, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.particles.builders.reductions.totals import Strengths
from kernelgen.particles.fmm.problem import Problem
from kernelgen.particles.geometry.rows import gather, helper
from kernelgen.symbolic.lowering.tape import INDEX, if_
from kernelgen.transforms import roles

#: The targets that are drawn at random, and those that each kernel adds for their large results.
_DRAWN, _LARGEST = 128, 16
_PARTS = 2048
#: The groups of sources whose signs are drawn anew, and the share of draws that may do worse.
_GROUPS, _UNLUCKY = 32, 0.003


class Sample:
    """It reads the plan's inputs and results."""

    def __init__(self, problem: Problem, strengths: tuple[Strengths, ...], host: Host) -> None:
        self.problem, self.strengths, self.host = problem, strengths, host
        self.counts = {side: host.scalars[f"n_{side}s"] for side in ("target", "source")}
        m = self.counts["target"]
        self.drawn = np.random.default_rng(0).choice(m, min(m, _DRAWN), replace=False)
        #: Each kernel's absolute error at the drawn targets, once `error` has run.
        self.gaps: list[np.ndarray] = []

    def widened(self) -> Sample:
        """One with these drawn targets and about seven times as many more."""
        wider, m = Sample(self.problem, self.strengths, self.host), self.counts["target"]
        more = np.random.default_rng(1).choice(m, min(m, 7 * _DRAWN), replace=False)
        wider.drawn = np.union1d(self.drawn, more)
        return wider

    def error(self) -> Generator[Step, None, float]:
        """The worst kernel's, in the relative 2-norm over the entries whose sum is finite.

        The drawn targets are judged alone, so that a few huge results hide no poor far field. Then
        those with the largest results join them, since they may have nearly all of the norm. The
        error is NaN if only the fast sum is not finite.
        """
        problem, m = self.problem, self.counts["target"]
        largest = np.setdiff1d((yield from self._largest()), self.drawn)
        chosen = np.r_[self.drawn, largest]
        views = yield from self._gathered("target", chosen, problem.arrays("target"))
        if problem.exclusion == "same":
            problem, views["target_to_source"] = replace(problem, exclusion="listed"), "sample"
        sums = yield from self._direct(problem, views, len(chosen), self.counts["source"])
        is_drawn = (np.arange(len(chosen)) < len(self.drawn))[:, None, None]
        weights = np.where(is_drawn, 1, (len(self.drawn) / m) ** 0.5)
        errors = []
        for g, exact in enumerate(sums):
            yield from gather(f"result{g}", *self._result(g, m), "sample", len(chosen), "fast")
            fast = self.host.fetch("fast")
            with np.errstate(all="ignore"):
                gap = np.where(np.isfinite(fast), fast - exact, np.nan)
                gap = np.where(np.isfinite(exact), gap, 0)
                self.gaps.append(_norms(gap[: len(self.drawn)]))
                exact = _finite(exact)
                errors += [_ratio(_norms(w * gap), _norms(w * exact)) for w in (is_drawn, weights)]
        return float(np.max(errors))

    def unlucky_error(self) -> Generator[Step, None, float]:
        """What `error` found, beside the smallest sum that one random right-hand side may give.

        A smooth field, such as that of a distant cluster, is nearly a multiple of one shape. By
        chance it can then be far smaller than usual, while its error is not.
        """
        problem, n = replace(self.problem, exclusion="none"), self.counts["source"]
        views = yield from self._gathered("target", self.drawn, problem.arrays("target"))
        arrays = problem.arrays("source")
        for given, rows in zip(self.strengths, problem.interaction.kernels, strict=True):
            arrays[f"strengths{given.array}"] = len(rows[0]), problem.real_dtype
        groups = []
        for sources in np.array_split(np.arange(n), min(n, _GROUPS)):
            views |= yield from self._gathered("source", sources, arrays)
            groups.append((yield from self._direct(problem, views, len(self.drawn), len(sources))))
        signs, errors = np.random.default_rng(0).standard_normal((len(groups), 2000)), []
        for gap, parts in zip(self.gaps, zip(*groups, strict=True), strict=True):
            draws = _finite(np.concatenate(parts, axis=2)) @ signs
            errors.append(_ratio(gap, np.quantile(_norms(draws), _UNLUCKY)))
        return max(errors)

    def _result(self, kernel: int, count: int) -> tuple[Shape, np.dtype]:
        given, rows = self.strengths[kernel], self.problem.interaction.kernels[kernel]
        return (count, len(rows), given.count), self.problem.result_type(kernel, given)

    def _largest(self) -> Generator[Step, None, np.ndarray]:
        m, found = self.counts["target"], []
        spec, n_parts = LargestSpec(self.problem.real_dtype), min(m, _PARTS)
        for g in range(len(self.strengths)):
            shape, dtype = self._result(g, m)
            width = math.prod(shape[1:]) * (1 + (dtype.kind == "c"))
            yield Scratch({"rows": ((n_parts,), INDEX), "sizes": ((n_parts,), spec.real_dtype)})
            scalars = {"n_rows": m, "width": width, "n_parts": n_parts, "n_each": -(-m // n_parts)}
            yield helper(spec, n_parts, {"values": f"result{g}"}, **scalars)
            parts = np.argsort(self.host.fetch("sizes"))[::-1][:_LARGEST]
            found.append(self.host.fetch("rows")[parts])
        return np.concatenate(found)

    def _gathered(
        self, side: str, chosen: np.ndarray, arrays: Mapping[str, tuple[int, np.dtype]]
    ) -> Generator[Step, None, dict[str, str]]:
        """Define `sample` and those rows of the arrays, and return the names of the copies."""
        self.host.define("sample", chosen, INDEX)
        views = {name: f"sampled_{name}" for name in arrays}
        for name, (width, dtype) in arrays.items():
            shape = self.counts[side], width
            yield from gather(name, shape, dtype, "sample", len(chosen), views[name])
        return views

    def _direct(
        self, problem: Problem, views: dict[str, str], m: int, n: int
    ) -> Generator[Step, None, list[np.ndarray]]:
        """Each kernel's sums, as (targets, components, right-hand sides)."""
        kernels = range(len(self.strengths))
        yield Scratch({f"exact{g}": self._result(g, m) for g in kernels})
        views = views | {f"result{g}": f"exact{g}" for g in kernels}
        sizes = {"n_targets": m, "n_sources": n}
        yield replace(problem.direct(self.strengths), scalars=sizes, views=views)
        return [self.host.fetch(f"exact{g}").copy() for g in kernels]


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)


def _norms(values: np.ndarray) -> np.ndarray:
    """Over the first two axes, with no square out of range."""
    return np.hypot.reduce(np.abs(values), (0, 1), float)


def _ratio(gaps: np.ndarray, sizes: np.ndarray) -> float:
    """The worst of some right-hand sides."""
    with np.errstate(all="ignore"):
        return float(np.where(gaps == 0, 0, gaps / sizes).max(initial=0))


@dataclass(frozen=True)
class LargestSpec(KernelSpec):
    """Each part's row with the largest sum of magnitudes, and that sum. NaN counts as infinite.

    A part is every `n_parts`th row, so that large rows which adjoin are all found.
    """

    is_irregular = True

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("largest", self.real_dtype)
        n_rows, width, n_parts, n_each = map(writer.size, ("n_rows", "width", "n_parts", "n_each"))
        values = writer.input("values", (n_rows, width))
        rows = writer.output("rows", (n_parts,), dtype=INDEX)
        sizes = writer.output("sizes", (n_parts,))
        with writer.loop("part", n_parts, roles.Parallel()) as part:
            best, largest = writer.variable("best", part, INDEX), writer.variable("largest", 0.0)
            with writer.loop("step", n_each) as step:
                place = part + n_parts * step
                row = writer.load("row", if_(place, "<", n_rows, place, part), INDEX)
                size = writer.variable("size", 0.0)
                with writer.loop("column", width) as column:
                    magnitude = writer.fetch("value", values, row, column).call("abs").re
                    writer.assign(size, size + if_(magnitude, ">=", 0.0, magnitude, math.inf))
                writer.assign(best, if_(size, ">", largest, row, best))
                writer.assign(largest, if_(size, ">", largest, size, largest))
            writer.assign(rows[part], best)
            writer.assign(sizes[part], largest)
        return writer.program()
