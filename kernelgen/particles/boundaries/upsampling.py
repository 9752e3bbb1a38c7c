"""Interpolation from a curve's nodes to those of a finer rule on the same panels."""

import math
from dataclasses import dataclass

import loopy as lp
import numpy as np
from numpy.polynomial import legendre

from kernelgen.errors import InputError
from kernelgen.ir.plan import Launch, Plan, Scratch, Shape, Step
from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.linalg.loops import unravel
from kernelgen.particles.boundaries.curves.curve import Curve
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles


@dataclass(frozen=True)
class _Upsample(KernelSpec):
    """strengths0[p, f, k] is weights[p, f] times the sum over c of
    interpolation[f, c] * density[p, c, k], for each panel p and real column k."""

    is_irregular = True

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("interpolate", self.real_dtype)
        names = "n_panels", "n_coarse", "n_fine", "n_columns", "n_entries"
        panels, coarse, fine, columns, count = map(writer.size, names)
        matrix = writer.input("interpolation", (fine, coarse))
        weights = writer.input("weights", (panels, fine))
        density = writer.input("density", (panels, coarse, columns))
        strengths = writer.output("strengths0", (count,))
        with writer.loop("entry", count, roles.Parallel()) as entry:
            p, f, k = map(unravel(writer, entry, "pfk", {"f": fine, "k": columns}).get, "pfk")
            total = writer.variable("total", 0.0)
            with writer.loop("node", coarse) as c:
                term = writer.fetch("share", matrix, f, c) * writer.fetch("value", density, p, c, k)
                writer.assign(total, total + term.re)
            weight = writer.fetch("weight", weights, p, f)
            writer.store(weight * Value(writer, writer.read(total)), strengths, entry)
        return writer.program()

    def meanings(self) -> dict[str, str]:
        return {"n_entries": "n_panels * n_fine * n_columns"}


class Upsampling:
    def __init__(self, curve: Curve, fine: Curve) -> None:
        coarse, dense = (
            legendre.legvander(legendre.leggauss(c.order)[0], curve.order - 1)
            for c in (curve, fine)
        )
        self._panels, self._matrix = curve.panels, dense @ np.linalg.inv(coarse)

    def geometry(self, real_dtype: np.dtype, weights: np.ndarray) -> Plan:
        """What `steps` reads. The weights are those of the fine nodes."""
        fine, coarse = self._matrix.shape
        return Plan(
            scalars={"n_panels": self._panels, "n_fine": fine, "n_coarse": coarse},
            inputs={"interpolation": (self._matrix, real_dtype), "weights": (weights, real_dtype)},
        )

    def steps(self, shape: Shape, dtype: np.dtype) -> list[Step]:
        """From the array "density", of this shape and type, to the weighted "strengths0"."""
        columns = math.prod(shape[1:]) * (1 + (dtype.kind == "c"))
        entries = ("n_sources", columns)
        sizes = {"n_columns": (columns,), "n_entries": entries}
        launch = Launch(_Upsample(np.finfo(dtype).dtype), entries, sizes=sizes, is_auxiliary=True)
        return [Scratch({"strengths0": (("n_sources", *shape[1:]), dtype)}), launch]

    def on_host(self, values: np.ndarray, name: str) -> np.ndarray:
        fine, coarse = self._matrix.shape
        if len(values) != self._panels * coarse:
            raise InputError(
                f"{name} has shape {values.shape}, and needs one row for each of the curve's "
                f"{self._panels * coarse} nodes"
            )
        by_panel = self._matrix @ values.reshape(self._panels, coarse, -1)
        return np.asarray(by_panel.reshape(self._panels * fine, -1))

    def transposed(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """From columns at the fine nodes to columns at the curve's own, on the host."""
        by_panel = (weights[:, None] * values).reshape(self._panels, len(self._matrix), -1)
        return np.asarray(self._matrix.T @ by_panel, values.dtype)
