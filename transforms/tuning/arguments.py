"""Run a user's loopy program on random arguments, under stock loopy."""

from collections.abc import Mapping
from functools import cached_property

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import ArrayLike
from pymbolic import evaluate, var
from pymbolic.mapper.evaluator import UnknownVariableError

from kernelgen.errors import InputError, VerificationError
from kernelgen.transforms.analysis.programs import check_program
from kernelgen.transforms.loopy_compat import get_strides, ignoring_loopy_warnings
from kernelgen.transforms.nests.grids import unroll_along_axes
from kernelgen.transforms.tuning.search import Run
from kernelgen.transforms.tuning.verification import (
    check_agreement,
    with_double_totals,
    without_remarks,
)


class Arguments:
    """One set of arguments on a device. `parameters` gives the scalars, and may give arrays."""

    def __init__(
        self,
        program: lp.TranslationUnit,
        queue: cl.CommandQueue,
        parameters: Mapping[str, ArrayLike],
    ) -> None:
        check_program(program)
        self.program, self.queue, self._parameters = program, queue, parameters
        self._random = np.random.default_rng(0)
        self._values: dict[str, np.generic | np.ndarray | cl_array.Array] = {}
        #: What each written array holds at the start, and its memory on the device.
        self._written: list[tuple[np.ndarray, cl_array.Array]] = []
        try:
            with ignoring_loopy_warnings():
                kernel = lp.preprocess_kernel(_for_opencl(program)).default_entrypoint
            self._declare(program.default_entrypoint, kernel)
        except lp.LoopyError as error:
            raise InputError(f"{error}. Give every input a type with loopy.add_dtypes") from error
        except UnknownVariableError as error:
            raise InputError(f"parameters= has no value for {error}") from None

    def _declare(self, given: lp.LoopKernel, kernel: lp.LoopKernel) -> None:
        written = kernel.get_written_variables()
        for arg in map(kernel.arg_dict.get, given.arg_dict):
            if isinstance(arg, lp.ValueArg):
                self._values[arg.name] = arg.dtype.numpy_dtype.type(
                    evaluate(var(arg.name), self._parameters)
                )
            elif arg._separation_info:
                names = arg._separation_info.subarray_names
                holder = self._values[arg.name] = np.empty(np.max(list(names), axis=0) + 1, object)
                for index, name in names.items():
                    holder[index] = self._array(kernel.arg_dict[name], name in written)
            else:
                self._values[arg.name] = self._array(arg, arg.name in written)

    def _array(self, arg: lp.ArrayArg, is_written: bool) -> cl_array.Array:
        dtype, given = arg.dtype.numpy_dtype, self._parameters.get(arg.name)
        if given is not None:
            storage = np.array(given, dtype, order="K")
            shape, strides, storage = storage.shape, storage.strides, storage.ravel("K")
        else:
            if arg.shape is None or None in arg.shape or (dtype.kind not in "fc" and arg.is_input):
                raise InputError(
                    f"{arg.name} cannot be made up; pass an array for it in parameters="
                )
            shape = tuple(evaluate(arg.shape, self._parameters))
            strides = tuple(
                dtype.itemsize * s for s in evaluate(get_strides(arg), self._parameters)
            )
            reach = sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) // dtype.itemsize
            numbers = 0.5 + self._random.random((2, max(reach + 1, 1)))
            storage = (numbers[0] + 1j * numbers[1] if dtype.kind == "c" else numbers[0]).astype(
                dtype
            )
        memory = cl_array.to_device(self.queue, storage)
        if is_written:
            self._written.append((storage, memory))
        return cl_array.Array(self.queue, shape, dtype, strides=strides, data=memory.data)

    def runner(self, program: lp.TranslationUnit) -> Run:
        """A function that runs a program on these arguments, and waits for it."""
        executor = without_remarks(_for_opencl(program)).executor(self.queue.context)

        def run() -> None:
            with ignoring_loopy_warnings():
                executor(self.queue, **self._values)
            self.queue.finish()

        return run

    def check(self, run: Run) -> None:
        """Raise `VerificationError` unless the run writes what the program does."""
        results = self.outputs(run)
        try:
            check_agreement(results, self._expected)
        except VerificationError:
            # The program's one float32 total may itself have lost more than the tolerance.
            if self._expected_in_double is None:
                raise
            check_agreement(results, self._expected_in_double)

    @cached_property
    def _expected(self) -> list[np.ndarray]:
        return self.outputs(self.runner(self.program))

    @cached_property
    def _expected_in_double(self) -> list[np.ndarray] | None:
        program = with_double_totals(self.program)
        return None if program is None else self.outputs(self.runner(program))

    def outputs(self, run: Run) -> list[np.ndarray]:
        """All the memory of each written array after one run, gaps between entries included."""
        for start, memory in self._written:
            memory.set(start)
        run()
        return [memory.get() for _, memory in self._written]


def _for_opencl(program: lp.TranslationUnit) -> lp.TranslationUnit:
    is_ready = isinstance(program.target, lp.PyOpenCLTarget)
    program = program if is_ready else program.copy(target=lp.PyOpenCLTarget())
    # loopy cannot run a loop along a `sep` axis as it is written.
    return unroll_along_axes(program)
