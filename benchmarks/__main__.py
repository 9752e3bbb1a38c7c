"""Time each case beside its peer in one run, check both results, and print the ratios."""

import argparse
import importlib
import pkgutil
import re
import sys

import kernelgen as kg
from benchmarks import cases
from benchmarks.harness import Race, measure, prepare_on, to_numpy
from benchmarks.peak import share_of_peak


def all_cases():
    for module in pkgutil.iter_modules(cases.__path__):
        yield from importlib.import_module(f"{cases.__name__}.{module.name}").CASES


def race_devices(options):
    """Time kernelgen on two CPU devices in turns. Each result is checked as in its own case."""
    print(f"\n| Case | {options.cpu}, ms | {options.against}, ms | Ratio |\n|---|--:|--:|--:|")
    for case in all_cases():
        if case.device != "cpu" or not re.search(options.pattern, f"CPU, {case.name}"):
            continue
        try:
            races = [prepare_on(case, device) for device in (options.cpu, options.against)]
            for race in races:
                race.check(to_numpy(race.ours()), to_numpy(race.peer()))
        except ImportError as error:
            print(f"skipped {case.name}: {error}", file=sys.stderr)
            continue
        both = Race(*(race.ours for race in races), check=lambda *results: None)
        first, second = measure(both, "cpu", options.seconds)
        print(
            f"| {case.name} | {1e3 * first:.4g} | {1e3 * second:.4g} | {second / first:.2f}x |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--seconds", type=float, default=2, help="time to spend on each case")
    parser.add_argument("--cpu", default="cpu", metavar="DEVICE", help="the CPU cases' device")
    parser.add_argument(
        "--against", metavar="DEVICE", help="race the CPU cases against this device, not the peers"
    )
    options = parser.parse_args()

    devices = kg.devices()
    for device in devices:
        print(f"{device}, {device.cores} cores, {device.driver}")
    if options.against:
        return race_devices(options)
    print("\n| Case | kernelgen, ms | Rate | Of peak | Peer | Peer, ms | Ratio | Goal |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    failed = False
    for case in all_cases():
        name = f"{case.device.upper()}, {case.name}"
        if not re.search(options.pattern, name) or case.device not in {d.kind for d in devices}:
            continue
        try:
            race = prepare_on(case, options.cpu)
            ours, peer = measure(race, case.device, options.seconds)
        except ImportError as error:
            print(f"skipped {name}: {error}", file=sys.stderr)
            continue
        except AssertionError as error:
            print(f"WRONG {name}: {error}", file=sys.stderr)
            failed = True
            continue
        rate = f"{race.work / ours / 1e9:,.2f} {race.unit}" if race.work else ""
        share = share_of_peak(race, case.device, ours)
        share = "" if share is None else f"{share:.0%}"
        goal = (
            ""
            if case.goal is None
            else f"{case.goal:.3g}x" + ", missed" * (peer / ours < case.goal)
        )
        print(
            f"| {name} | {1e3 * ours:.4g} | {rate} | {share} | {case.peer} | {1e3 * peer:.4g} "
            f"| {peer / ours:.2f}x | {goal} |",
            flush=True,
        )
    return failed


if __name__ == "__main__":
    sys.exit(main())
