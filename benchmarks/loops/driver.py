"""Time `transforms.optimize` on loopy kernels as users write them, and check every result.

On a CPU the peers are the untouched kernel and Numba. On a GPU the measure is its copy bandwidth.
"""

import argparse
import os
import re
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.tools import ImmediateAllocator, MemoryPool

import kernelgen as kg
from benchmarks.harness import best_times
from benchmarks.loops import SUITE
from benchmarks.loops.problem import call_with, on_device
from kernelgen import transforms

WORST_GOAL, MEDIAN_GOAL, NUMBA_GOAL = 0.95, 3, 1.2
BANDWIDTH_GOALS = dict.fromkeys(["laplacian_2d", "transpose", "dot_product"], 0.7)
#: The kernels that `kg.P2P` also computes, and the most that they may take of its time.
PAIR_SUMS, PAIR_GOAL = ("p2p", "p2p_excluding_self"), 1.2
#: On a GPU, launches follow each other for about this many seconds between two waits.
BURST = 0.02
#: A kernel that needs more seconds at the small size would need hours at the large one.
LONGEST_SMALL_RUN = 0.1


class Bench:
    """A queue, and how programs are scheduled and timed on it."""

    def __init__(self, options):
        warnings.simplefilter("ignore", lp.diagnostic.LoopyWarning)
        warnings.simplefilter("ignore", cl.CompilerWarning)
        self.kind, self.seconds = options.kind, options.seconds
        self.size = "small" if options.small else options.kind
        found = [
            device.id
            for device in kg.devices()
            if device.id.startswith("opencl")
            and (device.id == options.device if options.device else device.kind == self.kind)
        ]
        if not found:
            sys.exit(f"no OpenCL device is {options.device or 'a ' + self.kind.upper()}")
        _, platform, index = found[0].split(":")
        self.context = cl.Context([cl.get_platforms()[int(platform)].get_devices()[int(index)]])
        self.queue = cl.CommandQueue(self.context)
        # For the global temporaries that an executor allocates in each call.
        self.pool = MemoryPool(ImmediateAllocator(self.queue))

    def optimize(self, problem):
        """The optimised program, built and tried at the small size: a launch cannot be stopped."""
        is_real = transforms.Device.of(self.queue).kind == self.kind
        program = transforms.optimize(problem.program, self.queue if is_real else self.kind)
        launch = self.launcher(program, on_device(self.queue, problem.arguments("small")))
        launch()
        self.queue.finish()
        if self.kind == "gpu":
            code = lp.generate_code_v2(program).device_code()
            if "gid(0)" not in code.partition("__kernel")[2] and not problem.serial:
                raise TimeoutError("it is left in one group, and would take too long")
        elif (seconds := min(map(self.seconds_for, [launch] * 3))) > LONGEST_SMALL_RUN:
            raise TimeoutError(f"it takes {seconds:.2g} s even at the small size")
        return program

    def seconds_for(self, launch):
        start = time.perf_counter()
        launch()
        self.queue.finish()
        return time.perf_counter() - start

    def launcher(self, program, arguments):
        executor = lp.set_options(program, skip_arg_checks=True).executor(self.context)
        return partial(executor, self.queue, allocator=self.pool, **arguments)

    def checked(self, problem, program, arguments, expected, who):
        """A function that launches the program, whose first run has been checked."""
        arguments = on_device(self.queue, arguments)
        launch = self.launcher(program, arguments)
        launch()
        problem.check(arguments, expected, who)
        return launch

    def pair_sum(self, problem, arguments, expected):
        """The same for kernelgen's own operator, on its own layout of the points."""
        points = (np.ascontiguousarray(arguments[name].T) for name in "tsq")
        points = [cla.to_device(self.queue, array, self.pool) for array in points]
        out = cla.to_device(self.queue, arguments["out"])
        launch = partial(kg.P2P(kg.laplace(3), device=self.queue), *points, out=out)
        launch()
        problem.check({"out": out}, expected, "kg.P2P")
        return launch

    def times(self, launches):
        """The best seconds for one call of each function."""

        def burst(launch, count):
            for _ in range(count):
                launch()
            return self.queue

        counts = [
            int(BURST / self.seconds_for(launch)) + 1 if self.kind == "gpu" else 1
            for launch in launches
        ]
        bursts = [partial(burst, *pair) for pair in zip(launches, counts, strict=True)]
        return np.divide(best_times(bursts, self.kind, self.seconds), counts)

    def copy_bandwidth(self):
        """The bytes that the driver's own copy reads and writes in a second."""
        source = cla.zeros(self.queue, 2**20 if self.size == "small" else 2**27, np.float32)
        copy = partial(cl.enqueue_copy, self.queue, cla.zeros_like(source).data, source.data)
        return 2 * source.nbytes / self.times([copy])[0]


def with_goal(text, goal, is_met):
    return f"{text} (goal {goal}{'' if is_met else ', missed'})"


def each_that_works(problems, measure):
    """Yield each problem with what `measure` returns for it. Report those for which it raises."""
    for problem in problems:
        try:
            result = measure(problem)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            print(f"FAILED {problem.name}: {type(error).__name__}: {reason}", file=sys.stderr)
        else:
            yield problem, result


def data_for(problem, size):
    arguments = problem.arguments(size)
    return arguments, problem.expected(arguments)


def race_on_cpu(bench, problems):
    """Print the table. Return how many kernels were right."""
    from benchmarks.peers import numba_loops

    def measure(problem):
        data = arguments, expected = data_for(problem, bench.size)
        untouched = bench.checked(problem, problem.program, *data, "the untouched kernel")
        optimized = bench.checked(problem, bench.optimize(problem), *data, "the optimised kernel")
        peer = partial(call_with, getattr(numba_loops, problem.name), arguments)
        peer()
        problem.check(arguments, expected, "Numba")
        return bench.times([untouched, optimized, peer])

    print("| Kernel | Untouched, ms | Optimised, ms | Numba, ms | To untouched | To Numba |")
    print("|---|--:|--:|--:|--:|--:|")
    gains, leads = {}, []
    for problem, (untouched, ours, peer) in each_that_works(problems, measure):
        gains[problem.name] = untouched / ours
        leads.append(peer / ours)
        times = " | ".join(f"{1e3 * seconds:.4g}" for seconds in (untouched, ours, peer))
        ratios = f"{untouched / ours:.2f}x | {peer / ours:.2f}x"
        print(f"| {problem.name} | {times} | {ratios} |", flush=True)
    if gains:
        worst = min(gains, key=gains.get)
        print()
        for title, ratio, goal in (
            (f"Worst against the untouched, {worst}", gains[worst], WORST_GOAL),
            ("Median against the untouched", np.median([*gains.values()]), MEDIAN_GOAL),
            ("Median against Numba", np.median(leads), NUMBA_GOAL),
        ):
            print(with_goal(f"{title}: {ratio:.2f}x", f"{goal}x", ratio >= goal))
    return len(gains)


def _build(options, name):
    """Optimise a program in a worker, which leaves its code in the caches on disk."""
    return Bench(options).optimize(SUITE[name])


def race_on_gpu(bench, problems, options):
    """Print the table. Return how many kernels were right."""
    workers = min(max(len(os.sched_getaffinity(0)) - 4, 1), 12)
    with (
        ProcessPoolExecutor(workers, get_context("spawn")) as builders,
        ThreadPoolExecutor(workers) as threads,
    ):
        programs = {p.name: builders.submit(_build, options, p.name) for p in problems}
        data = {p.name: threads.submit(data_for, p, bench.size) for p in problems}

    def measure(problem):
        arguments, expected = data.pop(problem.name).result()
        program = programs[problem.name].result()
        launch = bench.checked(problem, program, arguments, expected, "the optimised kernel")
        return bench.times([launch])[0], problem.traffic(arguments)

    bandwidth, right = bench.copy_bandwidth(), 0
    print(f"Copy bandwidth: {bandwidth / 1e9:,.0f} GB/s. A kernel's counts each array once.\n")
    print("| Kernel | ms | GB/s | Of the copy's |\n|---|--:|--:|--:|")
    for problem, (seconds, traffic) in each_that_works(problems, measure):
        right += 1
        rate, share = f"{traffic / seconds / 1e9:,.0f}", traffic / seconds / bandwidth
        text = f"{share:.0%}"
        if goal := BANDWIDTH_GOALS.get(problem.name):
            text = with_goal(text, f"{goal:.0%}", share >= goal)
        columns = f"{rate} | {text}" if problem.memory_bound else "|"
        print(f"| {problem.name} | {1e3 * seconds:.4g} | {columns} |", flush=True)
    return right


def race_pair_sums(bench, problems):
    """Print the table. Return how many kernels were right."""

    def measure(problem):
        data = data_for(problem, bench.size)
        ours = bench.checked(problem, bench.optimize(problem), *data, "the optimised kernel")
        return bench.times([ours, bench.pair_sum(problem, *data)])

    if problems:
        print("\n| Kernel | Optimised, ms | kg.P2P, ms | Of its time |\n|---|--:|--:|--:|")
    right = 0
    for problem, (ours, own) in each_that_works(problems, measure):
        right += 1
        ratio = with_goal(f"{ours / own:.2f}", PAIR_GOAL, ours / own <= PAIR_GOAL)
        print(f"| {problem.name} | {1e3 * ours:.4g} | {1e3 * own:.4g} | {ratio} |", flush=True)
    return right


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("kind", nargs="?", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--seconds", type=float, default=0.2, help="time to spend on each kernel")
    parser.add_argument("--device", help='such as "opencl:1:0"; by default the first of the kind')
    parser.add_argument("--small", action="store_true", help="use the tests' sizes")
    options = parser.parse_args()

    bench = Bench(options)
    print(f"{bench.queue.device.name}, {bench.queue.device.max_compute_units} cores\n")
    problems = [problem for name, problem in SUITE.items() if re.search(options.pattern, name)]
    pair_sums = [problem for problem in problems if problem.name in PAIR_SUMS]
    if options.kind == "cpu":
        right = race_on_cpu(bench, problems)
    else:
        right = race_on_gpu(bench, problems, options)
    right += race_pair_sums(bench, pair_sums)
    return right < len(problems) + len(pair_sums)
