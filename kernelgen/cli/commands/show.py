"""Print the code of a particle sum. The device need not be present."""

import argparse

from kernelgen.cli import options as shared
from kernelgen.particles.operators.p2p import P2P


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", help=shared.KERNEL_HELP)
    parser.add_argument("--dim", type=int, default=3, help="the dimension (default: 3)")
    parser.add_argument("--language", choices=["opencl", "cuda"], default="opencl")
    parser.add_argument("--name", help="the name of the kernel function (default: p2p)")
    shared.add_parameters(parser)
    shared.add_device(parser)


def run(options: argparse.Namespace) -> None:
    operator = P2P(shared.kernel_of(options.kernel, options.dim))
    print(
        operator.export(
            options.language,
            name=options.name,
            device=options.device,
            dtype=options.dtype,
            parameters=shared.parameters_of(options),
        ).source,
        end="",
    )
