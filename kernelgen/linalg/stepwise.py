"""A workspace for calls that run several kernels on arrays that stay on the device."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from kernelgen.errors import DeviceError
from kernelgen.pipeline import compiler, launch
from kernelgen.pipeline.given import Given, number_type
from kernelgen.pipeline.recipe import Recipe
from kernelgen.pipeline.workspace import Workspace
from kernelgen.runtime import arrays
from kernelgen.runtime.code import Code
from kernelgen.runtime.queue import Array, Device


class Stepwise(Workspace):
    def __init__(self, given: Given, device: Any, schedule: launch.Choice = None) -> None:
        launch.check_options(device, schedule)
        self.real, self._schedule = given.real, schedule
        super().__init__(given, device, self.real)

    def check_room(self, shape: tuple[int, ...], dtype: np.dtype, copies: int, job: str) -> None:
        """Refuse a job that needs this many arrays at once, if the device cannot hold them."""
        size, device = math.prod(shape) * dtype.itemsize, self.queue.device
        if size * copies > device.memory:
            raise DeviceError(
                f"{job} of shape {shape} needs {size * copies} bytes, and {device} has "
                f"{device.memory}; split the call"
            )
        self.check_fits(shape, dtype, job)

    def staged(self, array: Array) -> Array:
        """An input at the call's precision, in the form for many launches."""
        return self.resident(self.take(array, number_type(self.real, array.dtype.kind == "c")))

    def scratch(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """An array between kernels. NumPy's have huge pages, which are far quicker to touch."""
        in_host_memory = self.on_host and self.queue.device.kind == "cpu"
        return (self.empty if in_host_memory else self.queue.empty)(shape, dtype)

    def writable(self, result: Array) -> Array:
        """The result itself if kernels can write it on the device, or else an array that is."""
        in_reach = not isinstance(result, np.ndarray) or self.queue.device.kind == "cpu"
        if in_reach and result.dtype.isnative and arrays.is_contiguous(result):
            return result
        return self.scratch(result.shape, result.dtype.newbyteorder("="))

    def deliver(self, result: Array, written: Array) -> None:
        if written is not result:
            self.copy(result, written)

    def code(self, recipe: Recipe, iterations: int, terms: int = 1) -> Code:
        """What `queue.run` takes, with contiguous arrays of the kernel's own types."""
        return code_for(recipe, self.queue.device, self._schedule, iterations, terms)


@lru_cache(maxsize=256)
def code_for(
    recipe: Recipe, device: Device, schedule: launch.Choice, iterations: int, terms: int
) -> Code:
    described = compiler.describe(device)
    target = launch.target_for(device.language, described, schedule, iterations, terms)
    return compiler.tuned_code(recipe, target)
