"""Time a plan's principal kernel under several schedules, and remember the fastest."""

import math
from dataclasses import replace
from functools import partial

from kernelgen.codegen import compiler, records
from kernelgen.execution.inspection.verify import REFERENCE_WORK, Trial
from kernelgen.execution.inspection.walks import Sampler, principal
from kernelgen.execution.workspace import Workspace
from kernelgen.ir.plan import Plan, value_of
from kernelgen.runtime.backend import LOOPY_LOCK
from kernelgen.transforms import Schedule, nest
from kernelgen.transforms.tuning.search import Report, Run, knobs_for, neighbours, search


def tune(plan: Plan, workspace: Workspace, budget: float, progress: bool) -> Report:
    """The steps before that kernel run as in a call, so it is timed on its real inputs."""
    trial = Trial(*principal(Sampler(workspace, None, REFERENCE_WORK).sample(plan)))
    sampler, backend = Sampler(workspace, None, math.inf), workspace.backend
    launch, scope = principal(sampler.sample(plan))
    spec, target = launch.spec, sampler.target_of(launch, scope)

    def prepare(schedule: Schedule) -> Run:
        code = compiler.new_code(spec, replace(target, schedule=schedule))
        trial.check(code)
        values = launch.scalars_in(scope.scalars) | scope.stage_for(launch, code.arrays)

        def run() -> None:
            backend.run(code, values)
            backend.finish()

        return run

    with LOOPY_LOCK:
        program = compiler.plain_program(spec)
        knobs = knobs_for(program, target.device, target.language)
        real_bytes = nest.real_bytes(program.default_entrypoint)
    around = partial(neighbours, device=target.device, knobs=knobs, real_bytes=real_bytes)
    default = compiler.schedule_for(spec, replace(target, hardware=""))
    work = value_of(launch.iterations + launch.terms, scope.scalars)
    report = search(default, around, prepare, work, budget, progress)
    records.store(spec, target.size, target.hardware, report.best)
    compiler.tuned_code.cache_clear()
    return report
