"""Follow very long orbits in rounds, each a launch short enough for Ctrl-C to answer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import sympy as sp

from kernelgen.fractals import measures
from kernelgen.fractals.iteration import EscapeSpec, Pixel
from kernelgen.fractals.orbit import BLOCK_STEPS, Variable
from kernelgen.ir.dtypes import number_type
from kernelgen.ir.plan import (
    Host,
    HostStep,
    Launch,
    Progress,
    Scratch,
    Step,
)
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value

#: The operations of one orbit in one round. They run one after another, on any device.
_WORK_IN_A_ROUND = 2**25


@dataclass(frozen=True)
class RoundSpec(EscapeSpec):
    """The orbits go on from `states`, unless `is_first`.

    The last round measures them. Any other counts the points of each that are inside, up to
    `max_iter`, and stores the last of them in `reached`. An orbit that repeats itself counts one
    more.
    """

    is_last: bool

    @property
    def results(self) -> dict[str, str]:
        return super().results if self.is_last else {"inside": "count"}

    def _values(
        self, writer: KernelWriter, values: Mapping[sp.Symbol, Value], pixel: Pixel
    ) -> list[Value]:
        orbit = self._orbit(writer, values)
        shape = (*pixel.shape, len(orbit.state))
        states, is_first = writer.input("states", shape, True), writer.number("is_first", False)
        for k, variable in enumerate(orbit.state):
            saved = writer.fetch("saved", states, *pixel.index, k)
            variable.assign(is_first.select("!=", 0, variable.read(), saved))
        if self.is_last:
            return self._measure(orbit)

        max_iter, count = writer.size("max_iter"), writer.variable("count", 0, INDEX)
        orbit.run_blocks(count, max_iter)
        kept = [Variable("kept", variable.read()) for variable in orbit.state]
        running = writer.variable("running", 1, INDEX)
        with writer.loop("step", max_iter):
            measures.count_if(writer, orbit.look()[1], count, running, max_iter)
            for variable, value in zip(kept, orbit.present, strict=True):
                variable.assign(value, running)
            orbit.advance(running)
        reached = writer.output("reached", shape, True)
        for k, variable in enumerate(kept):
            writer.store(variable.read(), reached, *pixel.index, k)
        writer.assign(count, count + (orbit.is_periodic or 0))
        return [Value(writer, count)]


def in_rounds(launch: Launch, max_iter: int) -> Step:
    """The launch itself if it is short enough."""
    steps = steps_in_a_round(cast(EscapeSpec, launch.spec).step_work)
    if max_iter <= max(1000, 3 * steps):
        return launch
    # Ctrl-C gets its turn after each round, so a chunk need be short for only one.
    launch = replace(launch, weight=launch.weight * steps / max_iter)
    return HostStep("follows long orbits in rounds", partial(_rounds, launch, steps), [launch])


def steps_in_a_round(step_work: int) -> int:
    return max(_WORK_IN_A_ROUND // step_work, 1)


def _rounds(launch: Launch, steps: int, host: Host) -> Iterator[Step]:
    """An orbit that escapes in some round stays at that round's start.

    The last round follows each orbit from where it is, and its earlier steps are added to that.
    """
    spec = cast(EscapeSpec, launch.spec)

    def part(spec: EscapeSpec, length: int, blocks: int, is_first: bool = False) -> Launch:
        scalars = {"max_iter": length, "n_leaps": blocks, "is_first": is_first}
        scalars["n_steps"] = length + measures.SETTLING + 2
        return Launch(spec, launch.iterations, scalars=scalars)

    # Most pictures need no more than this.
    yield part(spec, steps, steps // BLOCK_STEPS)
    result, output = host.fetch("result"), spec.outputs[0]
    if output != "z" and not (result == (0 if output in measures.DISTANCES else steps)).any():
        return

    width = 1 + len(spec.directions) + (spec.until is not None)
    states = np.zeros((*result.shape, width), number_type(spec.real_dtype, True))
    taken, is_running = np.zeros(result.shape, np.int64), np.ones(result.shape, bool)
    yield Scratch({"inside": (result.shape, INDEX), "reached": (states.shape, states.dtype)})
    # The first round takes no step, and only stores the starts. The last sees `steps` + 1 points.
    whole, rest = divmod(host.scalars["max_iter"] - steps - 1, steps)
    for k, length in enumerate([0, rest, *[steps] * whole]):
        host.define("states", states, states.dtype)
        yield part(
            spec.as_part(RoundSpec, is_last=False),
            length + 1,
            length // BLOCK_STEPS,
            k == 0,
        )
        inside = host.fetch("inside")
        taken[is_running & (inside > length + 1)] = whole * steps + rest
        is_running &= inside == length + 1
        np.copyto(states, host.fetch("reached"), where=is_running[..., None] | (k == 0))
        taken += length * is_running
        yield Progress(k / (whole + 2))
        if not is_running.any():
            break
    host.define("states", states, states.dtype)
    yield part(spec.as_part(RoundSpec, is_last=True), steps + 1, steps // BLOCK_STEPS)
    for name, output in spec.results.items():
        if output in ("count", "smooth"):
            last = host.fetch(name)
            host.write(name, (last + taken).astype(last.dtype))
