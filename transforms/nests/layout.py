"""Choose how one stage of a user's kernel is laid on a device, and lay it so."""

from dataclasses import replace

import loopy as lp

from kernelgen.transforms import nest, roles, steps, supplied
from kernelgen.transforms.analysis.accesses import subtracts_a_symbol
from kernelgen.transforms.analysis.loops import LoopAnalysis
from kernelgen.transforms.analysis.products import most_iterations
from kernelgen.transforms.analysis.programs import has_host_code
from kernelgen.transforms.canonical.canonicalize import canonicalize
from kernelgen.transforms.device import Device
from kernelgen.transforms.nests.grids import has_vectors, pad_grid, unroll_along_axes
from kernelgen.transforms.nests.on_cpu import lay_on_cpu
from kernelgen.transforms.nests.on_gpu import lay_on_gpu, shared_in_groups
from kernelgen.transforms.nests.reductions.cooperate import WARP
from kernelgen.transforms.nests.reductions.fit_scratch import fit_scratch
from kernelgen.transforms.nests.reductions.partial_sums import lanes_for
from kernelgen.transforms.passes.sums.split_reduction import may_split
from kernelgen.transforms.schedule import Schedule
from kernelgen.transforms.tuning.defaults import SizeClass, Traits, default_schedule
from kernelgen.transforms.tuning.search import knobs_for

#: The sizes are not known. With so many parts, some 10,000 sums fill a large GPU.
_PARTS = 8


class Layout:
    """A stage takes the passes for plain kernels where those pay, and else keeps its statements."""

    def __init__(
        self, program: lp.TranslationUnit, analysis: LoopAnalysis, device: Device, may_rewrite: bool
    ) -> None:
        """`may_rewrite` says whether its instructions may change, and not only its loops."""
        self.program, self.analysis, self.device = program, analysis, device
        self.may_rewrite = may_rewrite
        self.may_have_stages = may_rewrite and has_host_code(program)
        may_be_plain = may_rewrite and analysis.kernel.options.allow_fp_reordering
        with steps.recording() as self._steps_to_plain:
            self._plain = canonicalize(program) if may_be_plain else program
        self._kernel = self._plain.default_entrypoint
        self._traits = None if self._plain is program else Traits.of(self._plain)
        self._is_tiled = bool(nest.loops_with(self._kernel, roles.Tiled))
        self._is_better_plain = self._is_tiled or self._pays_to_be_plain()

    def _pays_to_be_plain(self) -> bool:
        if (traits := self._traits) is None:
            return False
        if self.device.kind == "gpu":
            return traits.reduces and not shared_in_groups(self.analysis)
        # For a few operations on each entry of a row, the compiler's own vectors are as good.
        has_work = traits.weight >= 4 or len(self.analysis.parallel) == 1 or traits.is_table
        return has_work and 8 * traits.by_lane <= traits.weight

    def _is_plain_with(self, schedule: Schedule) -> bool:
        return self._is_better_plain or (schedule.lanes > 1 and self._traits is not None)

    def _reduction_to_split(self) -> str | None:
        """The merging stage would repeat any store that comes before the sum."""
        if not (self.may_have_stages and may_split(self._kernel)) or self._is_tiled:
            return None
        (loop,) = nest.loops_with(self._kernel, roles.Reduction)
        before = nest.written(nest.around(self._kernel, loop)[0])
        return loop if self._kernel.arg_dict.keys().isdisjoint(before) else None

    def default(self) -> Schedule:
        is_cpu = self.device.kind == "cpu"
        if not (self._traits and self._is_better_plain):
            threads = min(128, self.device.max_threads)
            return Schedule() if is_cpu else Schedule(threads=threads, repeat=4)
        loop, parts = self._reduction_to_split(), 1
        is_list = len(nest.loops_with(self._kernel, roles.Parallel)) == 1
        if loop and is_list and not is_cpu and most_iterations(self._kernel, loop) >= 4096:
            parts = _PARTS * (2 if self._traits.walks_columns else 1)
        return default_schedule(self._plain, self.device, SizeClass(parts))

    def knobs(self) -> tuple[list[str], int]:
        """The fields of a schedule that change its code, and the size of a number."""
        if not self._is_better_plain:
            return ["repeat", "lanes" if self.device.kind == "cpu" else "threads"], 8
        return knobs_for(self._plain, self.device), nest.real_bytes(self._kernel)

    def shared_loops(self, schedule: Schedule) -> list[str]:
        """The loops whose iterations go to several threads."""
        is_nested = self.may_rewrite and _is_for_gpu(schedule) and not self._is_plain_with(schedule)
        return self.analysis.parallel + (shared_in_groups(self.analysis) if is_nested else [])

    def least_length(self, schedule: Schedule) -> tuple[str, int, str] | None:
        """An unknown length that this schedule counts on, its least value, and the number of rows.

        With a few entries in each of many rows, lanes and threads along a row would mostly idle.
        """
        analysis, kernel, hot = self.analysis, self.analysis.kernel, self.analysis.hottest.loops
        loops, least = self._loops_along_rows(schedule) if self.may_have_stages else ([], 0)
        sizes = {size for loop in hot for size in kernel.get_inames_domain(loop).get_var_dict()}
        for loop in loops:
            if loop in hot and analysis.is_box(loop) and not analysis.length(loop):
                length = analysis.extent(loop)
                for rows in sorted(self._extents & sizes - nest.get_dependencies(length)):
                    return str(length), least, rows
        return None

    @property
    def _extents(self) -> set[str]:
        """The arguments that are an array's length, and so are not negative."""
        kernel = self.analysis.kernel
        shapes = (getattr(arg, "shape", None) or () for arg in kernel.args)
        return {str(length) for shape in shapes for length in shape} & kernel.arg_dict.keys()

    def doubtful_lengths(self) -> list[tuple[str, str]]:
        """The parallel loops' lengths that may be far below zero, each with a size that is not."""
        loops = filter(self.analysis.is_box, self.analysis.parallel if self.may_have_stages else ())
        lengths = filter(subtracts_a_symbol, map(self.analysis.extent, loops))
        return [(str(length), rows) for length in lengths for rows in sorted(self._extents)[:1]]

    def _loops_along_rows(self, schedule: Schedule) -> tuple[list[str], int]:
        analysis = self.analysis
        if self._traits and self._is_plain_with(schedule):
            loops = nest.loops_with(self._kernel, roles.Parallel)[-1:] if schedule.lanes > 1 else []
            if self._is_tiled or not self._traits.moves_vectors:
                return (
                    loops,
                    schedule.lanes * schedule.repeat if self._is_tiled else schedule.lanes // 2,
                )
            # A row's last vector, which is only partly filled, takes as long as several.
            return loops, schedule.lanes * max(schedule.repeat, 4)
        if _is_for_gpu(schedule):
            return self.shared_loops(schedule)[len(analysis.parallel) :], WARP
        return [loop for loop in analysis.loops if lanes_for(analysis, loop) > 1], 64

    def apply(self, schedule: Schedule, is_narrow: bool = False) -> lp.TranslationUnit:
        """`is_narrow` asks for the version that serves below the `least_length`."""
        if self._is_plain_with(schedule) and not is_narrow:
            return pad_grid(unroll_along_axes(self._as_plain(schedule)))
        program, analysis = self.program, self.analysis
        program = unroll_along_axes(program, analysis.independent if has_vectors(program) else ())
        # In a product of a few columns, the loops are best left in their order.
        options = self.may_rewrite and not (is_narrow and self._is_tiled), is_narrow
        if _is_for_gpu(schedule):
            program = lay_on_gpu(program, analysis, schedule.threads, schedule.repeat, *options)
        else:
            program = lay_on_cpu(program, analysis, 1 if is_narrow else schedule.repeat, *options)
        return pad_grid(unroll_along_axes(program))

    def _as_plain(self, schedule: Schedule) -> lp.TranslationUnit:
        steps.record(*self._steps_to_plain)
        if isinstance(self.program.target, lp.CudaTarget):
            schedule = schedule.without_lanes()
        loop = self._reduction_to_split() if schedule.lanes == 1 < schedule.parts else None
        program = (schedule if loop else replace(schedule, parts=1)).apply(self._plain)
        program = define_functions(steps.remove_unused_inames(program))
        if loop is None:
            return program
        terms = nest.bounds(self._kernel, loop)[1]
        return fit_scratch(program, str((terms + (schedule.block - 1)) // schedule.block))


def _is_for_gpu(schedule: Schedule) -> bool:
    return schedule.threads > 1 and schedule.lanes == 1


@steps.step("Define each math function, at the width of its vectors.")
def define_functions(program: lp.TranslationUnit) -> lp.TranslationUnit:
    return supplied.define_functions(program)
