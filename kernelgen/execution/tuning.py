"""Time a job under several schedules, and remember the fastest."""

from dataclasses import replace
from functools import partial

from kernelgen.codegen import compiler, records
from kernelgen.execution import launch, verify
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace
from kernelgen.runtime.backend import LOOPY_LOCK
from kernelgen.transforms import Schedule, nest
from kernelgen.transforms.tuning.search import Report, Run, knobs_for, neighbours, search


def tune(job: Job, workspace: Workspace, budget: float, progress: bool) -> Report:
    queue, spec = workspace.queue, job.spec
    launch.check_indices(job, workspace)
    rows = launch.rows_at_once(job, queue.device)
    target = launch.target_on(job, queue.device, None, rows)
    sample = verify.sample(job)
    check = verify.checker(sample, workspace)

    # One piece of a long job, with nothing left to copy or to allocate.
    timed = launch.with_resident_inputs(job.piece(0, rows) if rows else job, workspace)
    timed.destinations = [workspace.scratch(*output) for output in timed.outputs.values()]

    def prepare(schedule: Schedule) -> Run:
        code = compiler.new_code(spec, replace(target, schedule=schedule))
        check(verify.outputs_of(code, sample, workspace))

        def run() -> None:
            launch.run(code, timed, workspace)
            queue.finish()

        return run

    with LOOPY_LOCK:
        program = compiler.plain_program(spec)
        knobs = knobs_for(program, target.device, target.language)
        real_bytes = nest.real_bytes(program.default_entrypoint)
    around = partial(neighbours, device=target.device, knobs=knobs, real_bytes=real_bytes)
    default = compiler.schedule_for(spec, replace(target, hardware=""))
    report = search(default, around, prepare, timed.iterations * timed.terms, budget, progress)
    records.store(spec, target.size, target.hardware, report.best)
    compiler.tuned_code.cache_clear()
    return report
