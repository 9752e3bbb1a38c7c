"""Sum a kernel over the particles in a file."""

import argparse
from pathlib import Path

from kernelgen.cli import options as shared
from kernelgen.cli.output import check_destination, write_table
from kernelgen.errors import InputError, warn_caller
from kernelgen.io.particle_files import read_sources, read_targets
from kernelgen.io.particles.frames import FrameChoice
from kernelgen.io.particles.record import Particles
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.particles.operators.fmm import FMM
from kernelgen.particles.operators.near_field import NearField
from kernelgen.particles.operators.p2p import P2P


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        type=Path,
        help="a CSV or .npy table with columns x, y[, z], q; a PQR, PDB, XYZ or PLY file; "
        "a LAMMPS dump; or a scanner's list of points",
    )
    parser.add_argument(
        "--kernel", default="laplace", help=f"{shared.KERNEL_HELP} (default: laplace)"
    )
    parser.add_argument(
        "--targets", type=Path, help="a file of points, in any such format (default: the sources)"
    )
    parser.add_argument(
        "--strength",
        metavar="COLUMN",
        help="the column that holds the strengths, or 1 (default: the file's charges)",
    )
    parser.add_argument(
        "--frame", type=int, metavar="N", help="which frame of several, from 0; -1 is the last"
    )
    parser.add_argument(
        "--cutoff",
        type=float,
        metavar="H",
        help="sum only within this distance, with the periodic images of the sources' cell",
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
    _check_cutoff(options)
    check_destination(options.output, [options.sources, options.targets])
    frames = FrameChoice(options.frame, "--frame ")
    particles, strengths = read_sources(options.sources, options.strength, frames)
    sources = particles.positions
    dim = sources.shape[1]
    targets = read_targets(options.targets, dim, frames) if options.targets else sources
    frames.check_met(options.sources)
    kernel = shared.kernel_of(options.kernel, dim)
    kernels = {"u": kernel, "gradient": kernel.gradient()} if options.gradient else {"u": kernel}
    operator = _operator([*kernels.values()], particles, options)
    with shared.client_of(options) as client:
        cluster = {"client": client} if options.cutoff is None else {}
        results = operator(targets, sources, strengths, parameters=parameters, **cluster)
    if options.cutoff is None and any(particles.periodic or ()):
        warn_caller(
            f"{options.sources} has a periodic cell, but is summed as it stands; "
            "--cutoff would count the images"
        )
    write_table(options.output, dict(zip(kernels, results, strict=True)))


def _check_cutoff(options: argparse.Namespace) -> None:
    if options.cutoff is not None and options.tolerance is not None:
        raise InputError("--cutoff does not go with --tolerance: a sum within a cutoff is direct")
    if options.cutoff is not None and options.scheduler is not None:
        raise InputError("--cutoff does not go with --scheduler: such a sum runs on one device")


def _operator(
    kernels: list[Kernel], particles: Particles, options: argparse.Namespace
) -> P2P | FMM | NearField:
    where = {"device": options.device, "dtype": options.dtype}
    if options.cutoff is not None:
        return NearField(
            kernels,
            cutoff=options.cutoff,
            cell=particles.cell,
            periodic=particles.periodic,
            **where,
        )
    if options.tolerance is not None:
        return FMM(kernels, tolerance=options.tolerance, **where)
    return P2P(kernels, **where)
