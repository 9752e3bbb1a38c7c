"""Synthetic training images: one formula, with random parameters for each image."""

import math
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import CallArrays
from kernelgen.execution.checks import as_count
from kernelgen.execution.progress import ProgressOption
from kernelgen.execution.targets import Choice
from kernelgen.execution.workspace import to_host
from kernelgen.fractals.escape_time import EscapeTime
from kernelgen.fractals.images import colors, draws
from kernelgen.fractals.images.shading import BYTE
from kernelgen.fractals.measures import MAX_ITER
from kernelgen.fractals.view import MAX_SIDE, Grid
from kernelgen.ir.dtypes import SINGLE
from kernelgen.ir.plan import (
    ChunkAxis,
    Plan,
    Scratch,
)
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime import forks, optional, selection
from kernelgen.runtime.backend import ArrayLike, Tensor
from kernelgen.runtime.cuda import CudaBackend
from kernelgen.runtime.selection import Request
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.transforms.device import LONGEST_AXIS

FORMULA = (
    "((a0 + re(z)**2*(a1 + re(z)*(a2 + re(z)*a3)) + I*im(z)) * exp(I*alpha))**p + c*exp(I*beta)"
)

#: The counts that wait on the device for their colours take no more than a gigabyte.
_PIXELS_AT_ONCE = 2**28


class _OutOfRange(InputError, IndexError):
    """An IndexError, which is what ends a `for` loop over a dataset."""


class FractalDataset(Operator):
    """Fractal images for training. Image i depends on the seed i and on nothing else.

    It is a sequence of `length` images, and serves as a torch `Dataset`.

    Args:
        height: The rows of an image.
        width: Its columns.
        max_iter: The most steps of an orbit.
        radius: An orbit that is farther than this from 0 has escaped.
        colorize: Whether an image is (3, height, width) uint8 colours, or else int32 counts.
        length: The number of images.
        framework: "numpy" or "torch". Tensors stay on the GPU that made them.
        device: Where to run, such as "cpu", "gpu" or a `torch.device`.
        dtype: "float32", which is the default, or "float64".
        schedule: A `transforms.Schedule`, or "cpu" or "gpu" for the default of that kind.

    Raises:
        InputError: An argument is not one of these.

    >>> import kernelgen as kg
    >>> kg.FractalDataset(24, 32).batch([7, 8]).shape
    (2, 3, 24, 32)
    """

    def __init__(
        self,
        height: int,
        width: int,
        max_iter: int = 100,
        radius: float = 4.0,
        colorize: bool = True,
        length: int = 1_000_000,
        framework: str = "numpy",
        device: Any = None,
        *,
        dtype: DTypeLike | None = None,
        schedule: Choice = None,
    ) -> None:
        self._follows_torch = framework == "torch"
        if isinstance(device, getattr(sys.modules.get("torch"), "device", ())):
            self._follows_torch = True
            device = str(device).replace("cpu:0", "cpu")
        super().__init__(device, SINGLE if dtype is None else dtype, schedule)
        if framework not in ("numpy", "torch"):
            raise InputError(f"framework must be 'numpy' or 'torch', not {framework!r}")
        if not isinstance(colorize, bool | np.bool_):
            raise InputError(f"colorize must be True or False, not {colorize!r}")
        height, width = (
            as_count(n, name, 1, MAX_SIDE) for n, name in ((height, "height"), (width, "width"))
        )
        self._max_iter = as_count(max_iter, "max_iter", 0, MAX_ITER)
        self._length = as_count(length, "length", 0, sys.maxsize)
        self._colorize, self._framework = bool(colorize), framework
        self._map = EscapeTime(FORMULA, radius=radius)
        # A lone row is at +i and a lone column at -1, as in numpy.linspace.
        across, down = max(width - 1, 1) / 2, max(height - 1, 1) / 2
        self._grid = Grid((height, width), 0j, complex(across, down), complex(1 / across, 1 / down))
        if framework == "torch":
            _torch()

    def _constructor_call(self) -> Arguments:
        names = "max_iter", "radius", "colorize", "length", "framework"
        own = self._max_iter, self._map._radius, self._colorize, self._length, self._framework
        options = dict(zip(names, own, strict=True)) | self._options()
        if self._follows_torch and self._framework != "torch":
            options["device"] = _torch().device(self._device)
        return self._grid.shape, options

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> ArrayLike:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[ArrayLike]:
        """The images of a `DataLoader`'s batch, from one launch."""
        seeds = [draws.as_integer(index, "an index") for index in indices]
        for seed in seeds:
            if not -self._length <= seed < self._length:
                raise _OutOfRange(f"the index is {seed}, and the dataset has {self._length} images")
        return list(self.batch([seed % self._length for seed in seeds]))

    def parameters(self, seed: int) -> dict[str, float]:
        """Return the alpha, beta, p and a0 to a3 of the image of a seed, from 0 to 2**64 - 1."""
        drawn = draws.draw(draws.as_seeds([seed]))
        return {name: float(values[0]) for name, values in drawn.items()}

    def batch(
        self, seeds: ArrayLike, polycoeffs: ArrayLike = None, *, progress: ProgressOption = None
    ) -> ArrayLike:
        """Return (B, 3, height, width) uint8 images, or without colour (B, height, width) counts.

        Args:
            seeds: B integers, from 0 to 2**64 - 1.
            polycoeffs: a0 to a3 for all the images, in the place of their own.
            progress: False to show no bar in a long call.

        Raises:
            InputError: A seed is out of range, or there are not four finite coefficients.
        """
        plan, request = self._plan(CallArrays(self._dtype), seeds, polycoeffs), self._request()
        call = CallArrays(
            self._dtype, self._tensor_for(request, *next(iter(plan.outputs.values())))
        )
        return call.hand_over(self._executor(call, plan, request, progress).run(plan))[0]

    def _request(self) -> selection.Request:
        """The device of this batch. To torch, a GPU with no number is the current one."""
        request = self._device or os.environ.get("KERNELGEN_DEVICE") or None
        is_open = self._follows_torch and request in (None, "gpu", "cuda")
        is_open = is_open and not forks.is_lost(CudaBackend.name)
        if is_open and _torch_has_cuda() and CudaBackend.list_devices():
            return f"cuda:{_torch().cuda.current_device()}"
        return self._device

    def _tensor_for(self, request: Request, shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
        """Where the result goes, if it is a tensor: on the GPU, if torch shares the kernels'."""
        if self._framework != "torch":
            return None
        torch, name = _torch(), selection.select(request).device.id
        place = name if name.startswith("cuda") and _torch_has_cuda() else "cpu"
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=place)

    def _example(self) -> Arguments:
        return (range(3),), {}

    def _plan(
        self, call: CallArrays, /, seeds: ArrayLike, polycoeffs: ArrayLike = None, **others: Any
    ) -> Plan:
        if others:
            raise InputError(f"a batch takes seeds and polycoeffs, not {', '.join(others)}")
        values = draws.draw(draws.as_seeds(seeds))
        if polycoeffs is not None:
            fixed = to_host(polycoeffs, "polycoeffs")
            if fixed.shape != (4,) or fixed.dtype.kind == "c" or not np.isfinite(fixed).all():
                raise InputError(f"polycoeffs must be four finite real numbers, not {polycoeffs!r}")
            values |= {f"a{k}": np.full(len(values["p"]), a) for k, a in enumerate(fixed)}
        counts = self._map._plan(call, self._grid, self._max_iter, parameters=values)
        return self._colored(counts, call.real_dtype) if self._colorize else counts

    def _colored(self, counts: Plan, real_dtype: np.dtype) -> Plan:
        shape, n_pixels = self._grid.shape, math.prod(self._grid.shape)
        palette, limits = colors.palette_of("viridis"), (math.nan, math.nan)
        shading = colors.shading_plan(real_dtype, INDEX, n_pixels, palette, limits, planar=True)
        most = min(max(_PIXELS_AT_ONCE // n_pixels, 1), LONGEST_AXIS)
        return Plan(
            [
                Scratch({"values": (("n_images", *shape), INDEX)}),
                Plan(counts.steps, axes=counts.axes, views={"result": "values"}),
                *shading.steps,
            ],
            counts.scalars | shading.scalars,
            counts.inputs | shading.inputs,
            {"colors": ((counts.scalars["n_images"], 3, *shape), BYTE)},
            [ChunkAxis("n_images", {"colors": 0, "batch": 0}, most=most)],
        )


@cache
def _torch_has_cuda() -> bool:
    return bool(_torch().cuda.is_available())


def _torch() -> Any:
    try:
        return optional.load("torch", "Tensor")
    except ImportError as error:
        raise InputError(f"framework='torch' needs PyTorch ({error}): pip install torch") from None
