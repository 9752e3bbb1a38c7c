"""Dynamical electron diffraction by Bloch waves. Lengths are in angstroms, and g = 1/d."""

from kernelgen.bloch.crystal import Crystal
from kernelgen.bloch.diffraction import Gradient, Pattern, diffract

__all__ = ["Crystal", "Gradient", "Pattern", "diffract"]
