"""Schedules that make a loopy kernel fast on a CPU or a GPU."""

from kernelgen.transforms.device import Device
from kernelgen.transforms.public import explain, optimize, tune, verify
from kernelgen.transforms.roles import Parallel
from kernelgen.transforms.schedule import Schedule

__all__ = ["Device", "Parallel", "Schedule", "explain", "optimize", "tune", "verify"]
