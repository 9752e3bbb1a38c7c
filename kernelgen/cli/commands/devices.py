"""List the devices, the default one first."""

import argparse
import sys

from kernelgen.runtime import selection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(options: argparse.Namespace) -> None:
    survey = selection.survey()
    if all(problem for _, problem in survey):
        selection.select(None)  # raises, and names the package to install
    for reason in selection.unlisted_gpus() * all(device.kind == "cpu" for device, _ in survey):
        print(reason, file=sys.stderr)
    for device, problem in survey:
        if problem:
            print(f"{device} is passed over: {problem}", file=sys.stderr)
        else:
            print(
                f"{device.id:<11} {device.kind}  {device.name}, {device.cores} cores, "
                f"{device.memory / 2**30:.1f} GiB, {device.driver}"
            )
