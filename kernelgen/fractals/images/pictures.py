"""The method that turns a view of a fractal into a finished picture."""

from typing import Any

import numpy as np

from kernelgen.fractals.images.colors import colorize
from kernelgen.fractals.view import View
from kernelgen.interop.eager import eager_methods


@eager_methods
class Pictures:
    """A base class of `EscapeTime`."""

    def image(self: Any, /, view: View, max_iter: int = 1000, **values: Any) -> np.ndarray:
        """Return a picture of the view, as uint8 RGB of shape (rows, columns, 3)."""
        return np.asarray(colorize(self(view, max_iter, output="smooth", **values)))
