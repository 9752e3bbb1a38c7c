"""Parse the command line, run a subcommand, and report a mistake in one line."""

import argparse
import importlib
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import kernelgen
from kernelgen.cli import commands
from kernelgen.errors import InputError, KernelgenError, MissingParameterError

_COMMANDS = {
    entry.name: importlib.import_module(f"{commands.__name__}.{entry.name}")
    for entry in pkgutil.iter_modules(commands.__path__)
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def _show_warning(message: Warning | str, *place: object, **stream: object) -> None:
    print("kernelgen:", message, file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or the process's, and return its exit status."""
    parser = _Parser(prog="kernelgen", description="From a formula to a tuned CPU or GPU kernel.")
    parser.add_argument("--version", action="version", version=f"kernelgen {kernelgen.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        # An abbreviation that works today could become ambiguous with the next flag.
        module.add_arguments(
            subparsers.add_parser(
                name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
            )
        )
    try:
        options = parser.parse_args(argv)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except MissingParameterError as error:
        flags = " ".join(f"-p {name}=VALUE" for name in error.names)
        print("kernelgen:", error.with_cure(f"add {flags}"), file=sys.stderr)
        return 2
    except (KernelgenError, OSError) as error:
        print("kernelgen:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("kernelgen: interrupted", file=sys.stderr)
        return 130
    return 0
