"""From a spec to code, in four stages. `tuned_code` puts two caches in front of them.

stage      takes                    gives
build      a spec, with its sympy   a plain, sequential loopy kernel with roles
schedule   that, and a target       the same kernel, with its loops arranged for the device
bind       that, and a language     the same, with C text for each math function at its width
emit       that                     source text, with the arguments and grid of each launch
"""

from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import loopy as lp

from kernelgen import transforms
from kernelgen.codegen import records
from kernelgen.codegen.binding import bind_functions
from kernelgen.codegen.emit import emit, printed_as_emitted
from kernelgen.ir.spec import KernelSpec
from kernelgen.runtime.backend import LOOPY_LOCK, Device
from kernelgen.runtime.caches import disk
from kernelgen.runtime.code import Code
from kernelgen.transforms.device import usable_bytes
from kernelgen.transforms.passes.lanes.early_exit import exit_early
from kernelgen.transforms.tuning.defaults import SizeClass, default_schedule

_MOST_LOCAL_MEMORY = 2**18


@dataclass(frozen=True)
class Target:
    """What code is made for. With no schedule, the device and the sizes choose one."""

    language: str
    device: transforms.Device
    size: SizeClass
    schedule: transforms.Schedule | None = None
    #: The device and driver whose tuning records apply, if any.
    hardware: str = ""
    #: The name of the kernel function, if it is not the spec's own.
    name: str | None = None

    def __hash__(self) -> int:
        # Every launch looks its code up, and these tell nearly all targets apart.
        return hash((self.size.parts, self.hardware))


def tuned_program(spec: KernelSpec, target: Target) -> lp.TranslationUnit:
    with LOOPY_LOCK:
        plain = plain_program(spec)
        scheduled = schedule_for(spec, target).apply(plain)
        return printed_as_emitted(bind_functions(scheduled, target.language))


def new_code(spec: KernelSpec, target: Target) -> Code:
    with LOOPY_LOCK:
        return emit(tuned_program(spec, target), target.language, target.name)


@cache
def describe(device: Device) -> transforms.Device:
    vector_bytes = usable_bytes(device.vector_bytes, device.version)
    # So that the number of threads changes no schedule, and so no bit of a result.
    cores = device.machine_cores or device.cores
    # A CPU's is only a cache, which each driver sizes in its own way. So they share their code.
    local_memory = min(device.local_memory, _MOST_LOCAL_MEMORY)
    return transforms.Device(device.kind, vector_bytes, cores, local_memory, device.max_threads)


@lru_cache(maxsize=32)
def plain_program(spec: KernelSpec) -> lp.TranslationUnit:
    with LOOPY_LOCK:
        return spec.build()


def reference_program(spec: KernelSpec, language: str = "opencl") -> lp.TranslationUnit:
    """The plain kernel with the compiler's own math functions: slow, and easy to trust."""
    with LOOPY_LOCK:
        program = plain_program(spec)
        if spec.is_irregular:
            # A walk through a tree would else take as many steps as there are nodes.
            program = program.with_kernel(exit_early(program.default_entrypoint))
        return bind_functions(program, language, plain=True)


def _with_record(spec: KernelSpec, target: Target) -> Target:
    if target.schedule or not target.hardware:
        return target
    schedule = records.load(spec, target.size, target.hardware) if spec.tuning_key() else None
    return replace(target, schedule=schedule, hardware="")


def schedule_for(spec: KernelSpec, target: Target) -> transforms.Schedule:
    target = _with_record(spec, target)
    with LOOPY_LOCK:
        schedule = target.schedule or default_schedule(
            plain_program(spec), target.device, target.size
        )
    return schedule.without_lanes() if target.language == "cuda" else schedule


@lru_cache(maxsize=256)
def tuned_code(spec: KernelSpec, target: Target) -> Code:
    target = _with_record(spec, target)
    key = f"{spec.text()} {target}"
    with LOOPY_LOCK:
        code = disk.load(key)
        if code is None:
            code = new_code(spec, target)
            disk.store(key, code)
        return replace(code, with_threads=partial(_with_threads, spec, target))


def _with_threads(spec: KernelSpec, target: Target, most: int) -> Code:
    schedule = schedule_for(spec, target)
    threads = min(schedule.threads, most)
    row_threads = min(schedule.row_threads, most // threads)
    smaller = replace(schedule, threads=threads, row_threads=row_threads)
    return tuned_code(spec, replace(target, schedule=smaller))


def reference_code(spec: KernelSpec, language: str) -> Code:
    with LOOPY_LOCK:
        return emit(reference_program(spec, language), language)
