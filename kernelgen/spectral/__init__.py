"""Batched Fourier transforms from each device's library, and convolutions on top of them."""

from kernelgen.spectral.convolution import Convolution
from kernelgen.spectral.plan import FFTPlan

__all__ = ["Convolution", "FFTPlan"]
