"""Time two functions side by side, after checking what they return."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Race:
    ours: Callable
    peer: Callable
    #: Takes both results as NumPy arrays, and raises if either is wrong.
    check: Callable
    #: The work in one call, and its unit, for the rate.
    work: float = 0
    unit: str = "Gpair/s"

    def cost(self):
        """kernelgen's own count of the work, if our side is a plain call of an operator."""
        operator = getattr(self.ours, "func", None)
        # An early exit makes the count only an upper bound.
        if not hasattr(operator, "cost") or "max_iter" in self.ours.keywords:
            return None
        return operator.cost(*self.ours.args, **self.ours.keywords)


@dataclass
class Case:
    name: str
    #: "cpu" or "gpu".
    device: str
    peer: str
    #: The least ratio of the peer's time to ours that the project aims for.
    goal: float | None
    prepare: Callable[[], Race]


_devices = {"cpu": "cpu", "gpu": "gpu"}


def device_of(kind):
    """What a case that is being prepared passes as `device=`."""
    return _devices[kind]


def use_as_cpu(device):
    _devices["cpu"] = device


def prepare_on(case, cpu):
    use_as_cpu(cpu)
    return case.prepare()


def to_numpy(result):
    if isinstance(result, tuple | list):
        return [to_numpy(part) for part in result]
    if hasattr(result, "cpu"):
        return result.cpu().numpy()
    return result.get() if hasattr(result, "get") else result


def check_close(result, expected, tolerance, who):
    error = np.linalg.norm(np.ravel(result) - np.ravel(expected)) / np.linalg.norm(expected)
    if not error <= tolerance:
        raise AssertionError(f"{who} errs by {error:.2g}, above {tolerance:g}")


def _timed(function, device):
    start = time.perf_counter()
    result = function()
    if hasattr(result, "finish"):
        result.finish()
    elif device == "gpu":
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
    return time.perf_counter() - start


def measure(race, device, seconds):
    """The best time of each side, once both have been checked."""
    race.check(to_numpy(race.ours()), to_numpy(race.peer()))
    return best_times((race.ours, race.peer), device, seconds)


def best_times(functions, device, seconds):
    """The best time of each function. They take turns, so that all meet the same noise."""
    best, rounds, deadline = [np.inf] * len(functions), 0, time.perf_counter() + seconds
    while rounds < 3 or time.perf_counter() < deadline:
        for side, function in enumerate(functions):
            # Lets the other side's worker threads stop spinning.
            time.sleep(0.02)
            turn = time.perf_counter() + 0.05
            while time.perf_counter() < turn:
                best[side] = min(best[side], _timed(function, device))
        rounds += 1
    return best
