"""The method that turns a view of a fractal into a finished picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelgen.errors import InputError
from kernelgen.execution import checks
from kernelgen.execution.progress import ProgressBar, ProgressOption
from kernelgen.fractals.images.painting import paint
from kernelgen.fractals.images.palettes import Color, Colors
from kernelgen.fractals.images.probing import as_limit, automatic_limit
from kernelgen.fractals.images.samples import Sampler, supersampled
from kernelgen.fractals.images.style import Style
from kernelgen.fractals.images.tones import Tones
from kernelgen.fractals.view import View
from kernelgen.interop.dask import Client
from kernelgen.interop.eager import eager_methods


@eager_methods
class Pictures:
    """A base class of `EscapeTime`."""

    _names: Sequence[str]

    def image(
        self: Any,
        view: View,
        /,
        max_iter: int | str = "auto",
        *,
        supersample: int | None = None,
        cmap: Colors | None = None,
        scale: str | None = None,
        period: float | None = None,
        interior: Color | None = None,
        slope: float | None = None,
        output: str | None = None,
        parameters: Mapping[Any, Any] | None = None,
        client: Client = None,
        progress: ProgressOption = None,
        **values: Any,
    ) -> np.ndarray:
        """Return a picture of the view, as a NumPy array of uint8 RGB, (rows, columns, 3).

        If the formula has a parameter with an option's name, the keyword is the parameter's
        value, unless `parameters` has that.

        Args:
            view: A `View`.
            max_iter: The most steps, or "auto" to find enough from a small copy of the view.
            supersample: Each pixel is the mean of this many samples squared. 1 to 16, by default 1.
            cmap: A Matplotlib colour map, its name, or a list of colours.
            scale: How values become colours. "auto", the default, spends them where the detail
                is, and with `until` shows the root reached. "cyclic" repeats them. "equalized"
                gives each the same area. "log" spans the range of the values' logarithm.
            period: The steps after which the colours repeat. It chooses the cyclic scale.
            interior: The colour of the set. By default the map's "bad" colour, usually black.
            slope: The strength of the relief, from 0 to 1. By default 0.7 on the "auto" scale, and
                0 on the others.
            output: The value to show: "smooth", which is the default, "count" or "distance".
            parameters: The formula's parameters by name, one number each.
            client: A Dask client, whose workers then share the rows.
            progress: False to show no bar in a long call.
            **values: The parameters by keyword.

        Raises:
            InputError: An option is not one of these, or there are more than 2**30 samples. All
                that a call raises may be raised too.

        >>> import kernelgen as kg
        >>> picture = kg.EscapeTime("z**2 + c").image(kg.View(0, 4, (3, 5)), interior="white")
        >>> picture.shape, picture[1, 2].tolist()
        ((3, 5, 3), [255, 255, 255])
        """
        options: dict[str, Any] = {"supersample": supersample, "cmap": cmap, "scale": scale}
        options |= {"period": period, "interior": interior, "slope": slope, "output": output}
        options |= {"client": client, "progress": progress}
        named = set(map(str, parameters)) if isinstance(parameters, Mapping) else set()
        for name in options.keys() & set(self._names) - named:
            if options[name] is not None:
                values[name], options[name] = options[name], None
        values = checks.gather(self._names, values, parameters)
        numbers = {name: checks.as_number(value, name) for name, value in values.items()}
        sampler, progress = Sampler(self, numbers, options.pop("client")), options.pop("progress")
        ProgressBar(progress)
        if not isinstance(view, View):
            raise InputError(f"a picture needs a View, not {type(view).__name__}")
        style, limit = Style.of(**options), as_limit(max_iter)
        fine = supersampled(view, style.supersample)
        if not all(view.shape):
            return np.zeros((*view.shape, 3), np.uint8)
        if limit is None:
            limit = automatic_limit(sampler, fine, style.output)
        samples = sampler(fine, limit, style.output, progress)
        return paint(samples, style, Tones.of_picture(samples, style))
