"""What the parts of a sum cost on a device, in pairs of a direct sum.

These are estimates and no measurements, so that every call builds the same tree.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from kernelgen.particles.builders.interaction import Interaction
from kernelgen.particles.fmm.compression.expansions import Expansion
from kernelgen.particles.fmm.compression.homogeneity import degrees_of
from kernelgen.particles.kernels.symbols import R
from kernelgen.runtime.backend import Device

GPU_JOB_ROWS = 128
#: Enough for a Gaussian in 3D at 1e-6. Such a fit takes 5 to 20 seconds on two cores.
_ALWAYS_FITTED = 1400

_SELECTIONS = sp.Piecewise, sp.Abs, sp.Max, sp.Min, sp.sign, sp.floor, sp.re, sp.im, sp.conjugate
_QUICK_FUNCTIONS = sp.exp, sp.log, sp.sin, sp.cos
_QUICK_CALL, _SLOW_CALL = 1.2, 5


@dataclass(frozen=True)
class Costs:
    #: A real multiply-add of a translation, and the moving of one coefficient.
    multiply_add: float
    coefficient: float
    #: A box and a translation, whatever their size.
    box: float
    translation: float
    #: The tree and its launches: once, and for each point.
    overhead: float
    point: float
    #: The targets that are summed side by side, so that fewer take as long.
    lanes: int
    #: The most points of a leaf, and the most sources in its list. One group works through each.
    largest_leaf: int
    longest_list: int
    #: The translations in one job, and in one launch that fills the device.
    job_rows: int
    launch_rows: int
    #: The making of a box, with its lists and jobs. It counts if the tree serves only one call.
    new_box: float
    #: The fit of an expansion, over the cube of its functions, as a share for each call.
    fit: float
    #: A pair of a point and a check point.
    check: float = 1
    #: Whether later sums may use an expansion, so that a short one is fitted for any points.
    shares_fits: bool = True

    @staticmethod
    def of(device: Device, real_dtype: np.dtype, interaction: Interaction, is_rough: bool) -> Costs:
        pair, is_double = _pair_time(interaction), real_dtype.itemsize == 8
        if device.kind == "gpu":
            return Costs(
                multiply_add=0.17 / pair,
                coefficient=(8 if is_double else 10) / pair,
                box=2e4 / pair,
                translation=100 / pair,
                overhead=(2e9 if is_double else 5e9) / pair,
                point=3000 / pair,
                lanes=32,
                largest_leaf=4096,
                longest_list=2**15,
                job_rows=GPU_JOB_ROWS,
                launch_rows=512 * device.cores,
                new_box=(6e5 if is_double else 1.4e6) / pair,
                fit=100 / pair,
            )
        pair -= 0.5 * is_rough
        return Costs(
            multiply_add=(0.08 if is_double else 0.17) / pair,
            coefficient=(0.4 if is_double else 1.5) / pair,
            box=3000 / pair,
            translation=(90 if is_double else 250) / pair,
            overhead=(3e7 if is_double else 1e8) / pair,
            point=1500 / pair,
            lanes=64 // real_dtype.itemsize,
            largest_leaf=2**14,
            longest_list=2**22,
            job_rows=384,
            launch_rows=256 * (device.machine_cores or device.cores),
            new_box=(4000 if is_double else 16000) / pair,
            fit=0.8 / pair,
        )

    def for_one_call(self) -> Costs:
        return replace(self, box=self.box + self.new_box, fit=10 * self.fit)

    def most_functions(self, pairs: float) -> int:
        """In an expansion whose fit costs less than 3 direct sums of these pairs, or 30 if bound.

        It is rounded down, so that a refusal in the cache serves again.
        """
        least = _ALWAYS_FITTED // (1 if self.shares_fits else 8)
        return least << int(math.log2(max((pairs / self.fit) ** (1 / 3) / least, 1)))

    def paying_for_fits(self, core: Interaction) -> Costs:
        """For a sum that shares its expansions with no other. Most kernels need several."""
        count = 4 if degrees_of(core) is None else 1
        return replace(self, fit=count * self.fit, shares_fits=False)

    def fitting(self, core: Interaction, error: float) -> float:
        """A guess at the fit for this core, by the functions that the catalogue's ones need."""
        functions = -math.log(error) * (32 if core.dim == 3 else 3) * len(core.entries) ** 0.3
        return float(self.fit * functions**3)

    def for_few_points(self) -> Costs:
        """Costs under which a few hundred points get a tree of several levels."""
        free: dict[str, Any] = dict.fromkeys(
            ("multiply_add", "coefficient", "box", "new_box", "overhead", "point"), 0
        )
        return replace(self, **free, translation=0.5, lanes=1, check=0, job_rows=50, fit=1e-9)

    def translating(self, expansion: Expansion | None) -> float:
        """One translation from a multipole to a local expansion, or a guess at it."""
        if expansion is None:
            return self.translation + 4000 * self.multiply_add
        parts = 1 + np.iscomplexobj(expansion.local.from_check)
        arithmetic = parts**2 * expansion.staircases.mean_size * self.multiply_add
        return self.translation + arithmetic + parts * expansion.local.rank * self.coefficient


@lru_cache(maxsize=64)
def _pair_time(interaction: Interaction) -> float:
    """Relative to 1 / r."""
    nodes = {node for entry in interaction.entries for node in sp.preorder_traversal(entry)}
    time = 0.9 + sum(len(node.args) for node in nodes) / 60
    for node in nodes:
        if node.is_Pow and not node.exp.is_Integer:
            # A formula's only root costs what that of 1 / r does.
            time += 0.8 * (R in nodes) if (2 * node.exp).is_Integer else _SLOW_CALL
        elif node.is_Function and not isinstance(node, _SELECTIONS):
            time += _QUICK_CALL if isinstance(node, _QUICK_FUNCTIONS) else _SLOW_CALL
    return time * (1 + any(interaction.is_complex))
