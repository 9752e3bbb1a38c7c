"""Search for a faster schedule, which later calls on this device then use."""

import argparse

from kernelgen.cli import options as shared
from kernelgen.execution.checks import as_count
from kernelgen.fractals import EscapeTime
from kernelgen.particles.operators.p2p import P2P
from kernelgen.particles.operators.qbx import QBX
from kernelgen.runtime import selection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "kernel", help=f"{shared.KERNEL_HELP}; with --fractal, a formula in z and c"
    )
    parser.add_argument("--dim", type=int, default=3, help="the dimension (default: 3)")
    parser.add_argument(
        "--points",
        type=int,
        help="targets, and as many sources (default: enough to fill the device)",
    )
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--order", type=int, help="tune QBX of this order, and not P2P")
    kind.add_argument("--fractal", action="store_true", help="tune escape-time counts on a view")
    parser.add_argument("--budget", type=float, default=30, help="seconds to search (default: 30)")
    shared.add_parameters(parser)
    shared.add_device(parser)


def run(options: argparse.Namespace) -> None:
    settings = {"device": options.device, "dtype": options.dtype}
    parameters = shared.parameters_of(options)
    if options.fractal:
        fractal = EscapeTime(options.kernel, **settings)
        print(fractal.tune(parameters=parameters, budget=options.budget))
        return
    kernel = shared.kernel_of(options.kernel, options.dim)
    operator = (
        P2P(kernel, **settings) if options.order is None else QBX(kernel, options.order, **settings)
    )
    if options.points is None:
        arguments, keywords = operator._workload(selection.select(options.device).device.kind)
    else:
        n = as_count(options.points, "--points", 1, 10**8)
        arguments, keywords = operator._example_of(n, n)
    keywords["parameters"] |= parameters
    print(operator.tune(*arguments, budget=options.budget, **keywords))
