"""Time a job under several schedules, and remember the fastest."""

from dataclasses import replace
from functools import partial

from kernelgen.pipeline import compiler, launch, records, verify
from kernelgen.pipeline.job import Job
from kernelgen.pipeline.workspace import Workspace
from kernelgen.transforms import Schedule, nest
from kernelgen.transforms.search import Report, Run, knobs_for, neighbours, search


def tune(job: Job, workspace: Workspace, budget: float, progress: bool) -> Report:
    queue, recipe = workspace.queue, job.recipe
    launch.check_indices(job, workspace)
    rows = launch.rows_at_once(job, queue.device)
    target = launch.target_on(job, queue.device, None, rows)
    sample = verify.sample(job)
    expected = verify.expected_outputs(sample, workspace)

    # One piece of a long job, with nothing left to copy or to allocate.
    timed = job.piece(0, rows) if rows else job
    timed = replace(
        timed,
        inputs={
            name: (workspace.resident(workspace.take(*entry)), entry[1])
            for name, entry in timed.inputs.items()
        },
        destinations=[queue.empty(*output) for output in timed.outputs.values()],
    )

    def prepare(schedule: Schedule) -> Run:
        code = compiler.new_code(recipe, replace(target, schedule=schedule))
        verify.check_outputs(sample, verify.outputs_of(code, sample, workspace), expected)

        def run() -> None:
            launch.run(code, timed, workspace)
            queue.finish()

        return run

    with compiler.building:
        program = compiler.plain_program(recipe)
        knobs = knobs_for(program, target.device, target.language)
        real_bytes = nest.real_bytes(program.default_entrypoint)
    around = partial(neighbours, device=target.device, knobs=knobs, real_bytes=real_bytes)
    default = compiler.schedule_for(recipe, replace(target, hardware=""))
    report = search(default, around, prepare, timed.iterations * timed.terms, budget, progress)
    records.store(recipe, target.size, target.hardware, report.best)
    compiler.tuned_code.cache_clear()
    return report
