"""Sum a kernel over the particles in a table with columns x, y[, z], q."""

import argparse
from functools import partial
from pathlib import Path

from kernelgen.cli import options as shared
from kernelgen.cli.output import check_destination, write_table
from kernelgen.io.particle_files import read_sources, read_targets
from kernelgen.particles.operators.fmm import FMM
from kernelgen.particles.operators.p2p import P2P


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", type=Path, help="a CSV or .npy file")
    parser.add_argument(
        "--kernel", default="laplace", help=f"{shared.KERNEL_HELP} (default: laplace)"
    )
    parser.add_argument(
        "--targets", type=Path, help="a table with columns x, y[, z] (default: the sources)"
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="a .csv or .npy file (default: standard output)"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        help="sum in linear time, to this relative error (default: directly, to rounding)",
    )
    parser.add_argument(
        "--gradient", action="store_true", help="also write the gradient at each target"
    )
    shared.add_parameters(parser)
    shared.add_device(parser)
    shared.add_scheduler(parser)


def run(options: argparse.Namespace) -> None:
    parameters = shared.parameters_of(options)
    check_destination(options.output, [options.sources, options.targets])
    sources, strengths = read_sources(options.sources)
    dim = sources.shape[1]
    targets = read_targets(options.targets, dim) if options.targets else sources
    kernel = shared.kernel_of(options.kernel, dim)
    kernels = {"u": kernel, "gradient": kernel.gradient()} if options.gradient else {"u": kernel}
    make = P2P if options.tolerance is None else partial(FMM, tolerance=options.tolerance)
    operator = make([*kernels.values()], device=options.device, dtype=options.dtype)
    with shared.client_of(options) as client:
        results = operator(targets, sources, strengths, parameters=parameters, client=client)
    write_table(options.output, dict(zip(kernels, results, strict=True)))
