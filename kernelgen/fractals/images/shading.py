"""The plain kernels that find each image's range and look its colours up."""

from dataclasses import dataclass

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from kernelgen.ir.spec import KernelSpec
from kernelgen.ir.writer import KernelWriter
from kernelgen.symbolic.lowering.tape import INDEX
from kernelgen.symbolic.lowering.value import Value
from kernelgen.transforms import roles

BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Extremes(KernelSpec):
    """The least and greatest finite value in each of the interleaved parts of each image.

    The result is itself a smaller image with the same range.
    """

    source: np.dtype

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("extremes", self.real_dtype)
        n_images, n_pixels, n_parts = map(writer.size, ("n_images", "n_pixels", "n_parts"))
        values = writer.input("values", (n_images, n_pixels), dtype=self.source)
        bounds = writer.output("bounds", (n_images, 2, n_parts))
        with (
            writer.loop("image", n_images, roles.Parallel()) as image,
            writer.loop("part", n_parts, roles.Parallel()) as part,
        ):
            low, high = writer.variable("low", np.inf), writer.variable("high", -np.inf)
            with writer.loop("turn", writer.size("n_turns")) as turn:
                pixel = turn * n_parts + part
                pixel = p.If(p.Comparison(pixel, "<", n_pixels), pixel, 0)
                value = writer.fetch("value", values, image, pixel)
                finite = value.call("abs").select("<", np.inf, value, np.nan).re
                writer.assign(low, p.If(p.Comparison(finite, "<", low), finite, low))
                writer.assign(high, p.If(p.Comparison(finite, ">", high), finite, high))
            writer.assign(bounds[image, 0, part], low)
            writer.assign(bounds[image, 1, part], high)
        return writer.program()


@dataclass(frozen=True)
class Shading(KernelSpec):
    """Each value's row of the palette. The row after the last shade is for what is not finite."""

    is_irregular = True

    source: np.dtype
    #: Whether the channels come before the pixels.
    planar: bool

    def build(self) -> lp.TranslationUnit:
        writer = KernelWriter("shading", self.real_dtype)
        n_images, n_pixels, n_shades = map(writer.size, ("n_images", "n_pixels", "n_shades"))
        values = writer.input("values", (n_images, n_pixels), dtype=self.source)
        bounds = writer.input("bounds", (n_images, 2))
        palette = writer.input("palette", (n_shades + 1, 3), dtype=BYTE)
        shape = (n_images, 3, n_pixels) if self.planar else (n_images, n_pixels, 3)
        colors = writer.output("colors", shape, dtype=BYTE)
        limits = [writer.number(name, False) for name in ("vmin", "vmax")]
        shades = Value(writer, writer.load("shades", n_shades))
        with (
            writer.loop("image", n_images, roles.Parallel()) as image,
            writer.loop("pixel", n_pixels, roles.Parallel()) as pixel,
        ):
            # A limit that is NaN was not given.
            low, high = (
                limit.select("==", limit, limit, writer.fetch("bound", bounds, image, k))
                for k, limit in enumerate(limits)
            )
            value = writer.fetch("value", values, image, pixel)
            # Halves, whose differences cannot overflow.
            span, above = 0.5 * high - 0.5 * low, 0.5 * value - 0.5 * low
            shade = (above / span * shades).call("floor")
            # A GPU's division may round a whole number down.
            shade = ((shade + 1) * (span * (1 / shades))).select("<=", above, shade + 1, shade)
            shade = value.select(
                ">=", high, shades - 1, shade.select("<", shades, shade, shades - 1)
            )
            shade = value.select("<=", low, 0, shade.select(">", 0, shade, 0))
            shade = value.call("abs").select("<", np.inf, shade, shades)
            row = writer.load("row", shade.re, INDEX)
            for channel in range(3):
                place = (image, channel, pixel) if self.planar else (image, pixel, channel)
                writer.assign(colors[place], palette[row, channel])
        return writer.program()
