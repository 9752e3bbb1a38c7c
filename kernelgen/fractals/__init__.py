"""Escape-time fractals."""

from kernelgen.fractals.colors import colorize
from kernelgen.fractals.dataset import FractalDataset
from kernelgen.fractals.escape_time import EscapeTime
from kernelgen.fractals.view import View

__all__ = ["EscapeTime", "FractalDataset", "View", "colorize"]
