"""Synthetic training images: one formula, with random parameters for each image."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution.call_arrays import SINGLE, CallArrays
from kernelgen.execution.checks import as_count
from kernelgen.execution.job import Job
from kernelgen.execution.workspace import Workspace, to_host
from kernelgen.fractals.escape_time import MAX_ITER, EscapeTime
from kernelgen.fractals.images import colors, draws
from kernelgen.fractals.images.shading import BYTE
from kernelgen.fractals.tiles import launch_tiles
from kernelgen.fractals.view import MAX_SIDE, Grid
from kernelgen.operator import Arguments, Operator
from kernelgen.runtime import forks, optional, selection
from kernelgen.runtime.backend import Array
from kernelgen.runtime.cuda import CudaBackend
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
    """Fractal images for training. Image i depends on the seed i and on nothing else."""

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
        dtype: Any = None,
        schedule: Any = None,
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

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """The images of a `DataLoader`'s batch, from one launch."""
        seeds = [draws.as_integer(index, "an index") for index in indices]
        for seed in seeds:
            if not -self._length <= seed < self._length:
                raise _OutOfRange(f"the index is {seed}, and the dataset has {self._length} images")
        return list(self.batch([seed % self._length for seed in seeds]))

    def parameters(self, seed: int) -> dict[str, float]:
        """Return the alpha, beta, p and a0 to a3 of a seed's image."""
        drawn = draws.draw(draws.as_seeds([seed]))
        return {name: float(values[0]) for name, values in drawn.items()}

    def batch(self, seeds: Any, polycoeffs: Any = None) -> Any:
        """Return `(B, 3, H, W)` uint8 images, or without colour `(B, H, W)` int32 counts.

        `polycoeffs` gives a0 to a3 for all the images, in the place of their own.
        """
        given = CallArrays(self._dtype)
        job = self._job(given, seeds, polycoeffs)
        (n_images, *shape), _ = job.outputs["result"]
        wanted = ((n_images, 3, *shape), BYTE) if self._colorize else ((n_images, *shape), INDEX)
        request = self._request()
        placed = CallArrays(self._dtype, self._tensor_for(request, *wanted))
        workspace = Workspace(placed, request, job.spec.real_dtype)
        (result,) = job.destinations = workspace.results([wanted])
        if self._colorize:
            self._paint(job, workspace, result)
        else:
            self._launch(job, workspace)
        return placed.hand_over([result])[0]

    def _paint(self, job: Job, workspace: Workspace, result: Array) -> None:
        total, (height, width) = result.shape[0], self._grid.shape
        room = min(_PIXELS_AT_ONCE, workspace.queue.device.largest_array // INDEX.itemsize)
        step = min(max(room // (height * width), 1), LONGEST_AXIS)
        # Sent before the counts start, since a copy may wait for the kernels ahead of it.
        palette = workspace.resident(colors.palette_of("viridis"))
        for start in range(0, total, step):
            piece = job.piece(start, min(start + step, total))
            (images,) = piece.destinations
            workspace.check_fits(*piece.outputs["result"], "the batch")
            piece.destinations = [workspace.scratch(*piece.outputs["result"])]
            (counts,) = self._launch(piece, workspace)
            colors.paint(workspace, job.spec.real_dtype, counts, images, palette, planar=True)

    def _request(self) -> selection.Request:
        """The device of this batch. To torch, a GPU with no number is the current one."""
        request = self._device or os.environ.get("KERNELGEN_DEVICE") or None
        is_open = self._follows_torch and request in (None, "gpu", "cuda")
        is_open = is_open and not forks.is_lost(CudaBackend.name)
        if is_open and _torch().cuda.is_available() and CudaBackend.list_devices():
            return f"cuda:{_torch().cuda.current_device()}"
        return self._device

    def _tensor_for(self, request: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        """Where the result goes, if it is a tensor: on the GPU, if torch shares the kernels'."""
        if self._framework != "torch":
            return None
        torch, name = _torch(), selection.select(request).device.id
        place = name if name.startswith("cuda") and torch.cuda.is_available() else "cpu"
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=place)

    def _launch(self, job: Job, workspace: Workspace) -> list[Array]:
        return launch_tiles(job, workspace, self._schedule)

    def _example(self) -> Arguments:
        return (range(3),), {}

    def _job(self, given: CallArrays, /, seeds: Any, polycoeffs: Any = None, **others: Any) -> Job:
        if any(others.values()):
            raise InputError(f"a batch takes seeds and polycoeffs, not {', '.join(others)}")
        values = draws.draw(draws.as_seeds(seeds))
        if polycoeffs is not None:
            fixed = to_host(polycoeffs, "polycoeffs")
            if fixed.shape != (4,) or fixed.dtype.kind == "c" or not np.isfinite(fixed).all():
                raise InputError(f"polycoeffs must be four finite real numbers, not {polycoeffs!r}")
            values |= {f"a{k}": np.full(len(values["p"]), a) for k, a in enumerate(fixed)}
        return self._map._job(given, self._grid, self._max_iter, parameters=values)


def _torch() -> Any:
    try:
        return optional.load("torch", "Tensor")
    except ImportError as error:
        raise InputError(f"framework='torch' needs PyTorch ({error}): pip install torch") from None
