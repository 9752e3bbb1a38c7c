"""Escape-time fractals."""

from kernelgen.fractals.escape_time import EscapeTime
from kernelgen.fractals.images.colors import colorize
from kernelgen.fractals.images.dataset import FractalDataset
from kernelgen.fractals.location import Location
from kernelgen.fractals.view import View

__all__ = ["EscapeTime", "FractalDataset", "Location", "View", "colorize"]
