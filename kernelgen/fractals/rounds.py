"""Follow very long orbits in rounds, each a launch short enough for Ctrl-C to answer."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pymbolic.primitives as p

from kernelgen.execution import launch
from kernelgen.execution.call_arrays import number_type
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.fractals import measures
from kernelgen.fractals.iteration import EscapeSpec
from kernelgen.fractals.orbit import BLOCK_STEPS, Orbit, Variable
from kernelgen.runtime.backend import Array
from kernelgen.symbolic.formula import weight
from kernelgen.symbolic.lowering.tape import INDEX, Expression
from kernelgen.transforms import roles

#: The operations of one orbit in one round. They run one after another, on any device.
_WORK_IN_A_ROUND = 2**25


@dataclass(frozen=True)
class RoundSpec(EscapeSpec):
    """The orbits go on from `states`, unless `is_first`.

    The last round measures them. Any other counts the points of each that are inside, up to
    `max_iter`, and stores the last of them in `reached`.
    """

    is_last: bool

    @property
    def result_type(self) -> np.dtype:
        return super().result_type if self.is_last else INDEX

    def _measure(self, orbit: Orbit, shape: tuple[Any, ...], pixel: tuple[Any, ...]) -> Expression:
        writer, shape = orbit.writer, (*shape, len(orbit.state))
        states, is_first = writer.input("states", shape, True), writer.number("is_first", False)
        for k, variable in enumerate(orbit.state):
            saved = writer.fetch("saved", states, *pixel, k)
            variable.assign(is_first.select("!=", 0, variable.read(), saved))
        if self.is_last:
            return super()._measure(orbit, shape, pixel)

        max_iter, count = writer.size("max_iter"), writer.variable("count", 0, INDEX)
        orbit.run_blocks(count, writer.size("n_leaps"))
        kept = [Variable("kept", variable.read()) for variable in orbit.state]
        running = writer.variable("running", 1, INDEX)
        with writer.loop("step", max_iter):
            _, inside = orbit.look()
            unfinished = p.If(p.Comparison(count, "<", max_iter), running, 0)
            writer.assign(running, p.If(inside, unfinished, 0), roles.Exit())
            writer.assign(count, count + running)
            for variable, value in zip(kept, orbit.present, strict=True):
                variable.assign(value, running)
            orbit.advance(running)
        reached = writer.output("reached", shape, True)
        for k, variable in enumerate(kept):
            writer.store(variable.read(), reached, *pixel, k)
        return count


def _settings(spec: EscapeSpec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in fields(EscapeSpec)}


def needs_rounds(job: Job) -> bool:
    """A deep zoom does not, since its steps are limited."""
    spec: Any = job.spec
    max_iter = job.scalars["max_iter"]
    is_long = max_iter > 1000 and max_iter > 3 * _steps_in_a_round(spec)
    return bool(is_long and job.iterations and not spec.difference)


@lru_cache(maxsize=64)
def _steps_in_a_round(spec: EscapeSpec) -> int:
    return max(_WORK_IN_A_ROUND // spec.step_work(4 + weight([spec.formula])), 1)


def launch_in_rounds(job: Job, workspace: Workspace, choice: launch.Choice) -> list[Array]:
    """Fill the job's destinations.

    An orbit that escapes in some round stays at that round's start. The last round follows each
    orbit from where it is, and the steps that it took before are added to the result.
    """
    spec: Any = job.spec
    max_iter, steps = job.scalars["max_iter"], _steps_in_a_round(spec)
    if _all_escape(job, workspace, choice, steps):
        return job.destinations
    ((shape, dtype),) = job.outputs.values()
    width = 1 + len(measures.directions_for(spec.output, spec.formula, spec.start))
    states = np.zeros((*shape, width), number_type(spec.real_dtype, True))
    taken, is_running = np.zeros(shape, np.int64), np.ones(shape, bool)

    def run(length: int, is_first: bool, is_last: bool) -> list[Array]:
        outputs = {"result": (shape, dtype if is_last else INDEX)}
        outputs |= {} if is_last else {"reached": (states.shape, states.dtype)}
        scalars = {"max_iter": length, "n_leaps": (length - 1) // BLOCK_STEPS, "is_first": is_first}
        rows = job.rows and replace(job.rows, inputs=(*job.rows.inputs, "states"))
        piece = replace(
            job,
            spec=RoundSpec(**_settings(spec), is_last=is_last),
            scalars=job.scalars | scalars | {"n_steps": length + measures.SETTLING + 2},
            inputs=job.inputs | {"states": (states, states.dtype)},
            outputs=outputs,
            rows=rows,
            destinations=[np.empty(*output) for output in outputs.values()],
        )
        return launch.launch(piece, workspace, choice)

    # The first round takes no step, and only stores the starts. The last sees `steps` + 1 points.
    whole, rest = divmod(max_iter - steps - 1, steps)
    for k, length in enumerate([0, rest, *[steps] * whole]):
        counts, reached = run(length + 1, k == 0, is_last=False)
        is_running &= counts > length
        np.copyto(states, reached, where=is_running[..., None] | (k == 0))
        taken += length * is_running
        if not is_running.any():
            break
    (result,) = run(steps + 1, False, is_last=True)
    result = result if spec.output == "distance" else (result + taken).astype(dtype)
    workspace.copy(job.destinations[0], result)
    return job.destinations


def _all_escape(job: Job, workspace: Workspace, choice: launch.Choice, steps: int) -> bool:
    """Fill the destinations as for so many steps, and say whether more would change nothing."""
    spec: Any = job.spec
    scalars = {
        "max_iter": steps,
        "n_leaps": steps // BLOCK_STEPS,
        "n_steps": steps + measures.SETTLING + 2,
    }
    (result,) = launch.launch(replace(job, scalars=job.scalars | scalars), workspace, choice)
    bounded = 0 if spec.output == "distance" else steps
    return not (workspace.fetch(result) == bounded).any()
