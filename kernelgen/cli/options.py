"""Options that several subcommands share."""

import argparse
import inspect
from contextlib import AbstractContextManager, nullcontext

import sympy as sp

from kernelgen.errors import InputError
from kernelgen.interop.dask import Client, distributed
from kernelgen.particles.kernels import catalogue
from kernelgen.particles.kernels.kernel import Kernel
from kernelgen.symbolic.formula import as_formula

KERNELS = {
    name: function
    for name, function in inspect.getmembers(catalogue, inspect.isfunction)
    if name in catalogue.__all__ and len(inspect.signature(function).parameters) == 1
}
KERNEL_HELP = f"a formula such as 'exp(-r)/r', or one of {', '.join(KERNELS)}"


def add_parameters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--parameter",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter's value, such as k=2.5 or k=2+1j; may be repeated",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="cpu, gpu, cuda, native, or a name from `kernelgen devices`"
    )
    parser.add_argument("--dtype", choices=["float32", "float64"], help="the precision")


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="spread the work over this Dask scheduler's workers"
    )


def client_of(options: argparse.Namespace) -> AbstractContextManager[Client]:
    if options.scheduler is None:
        return nullcontext()
    try:
        client: AbstractContextManager[Client] = distributed().Client(options.scheduler, timeout=5)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {options.scheduler}: {error}") from None
    return client


def parameters_of(options: argparse.Namespace) -> dict[str, sp.Expr]:
    values = {}
    for item in options.parameter:
        name, equals, text = (part.strip() for part in item.partition("="))
        value = as_formula(text) if name and equals else None
        if value is None or not value.is_number:
            raise InputError(f"-p takes a name and a number, as in -p k=2.5, not {item!r}")
        if name in values:
            raise InputError(f"-p gives {name} twice")
        values[name] = value
    return values


def kernel_of(text: str, dim: int) -> Kernel:
    """The catalogue's kernel of that name, or else the formula."""
    name = text.strip().lower()
    if name in KERNELS:
        return KERNELS[name](dim)
    kernel = Kernel(text, dim)
    if kernel.parameters == (text.strip(),):
        raise InputError(f"unknown kernel {text!r}; give {KERNEL_HELP}")
    return kernel
