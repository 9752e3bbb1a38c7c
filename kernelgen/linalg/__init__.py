"""Batched dense linear algebra: matrix products and exponentials."""

from kernelgen.linalg.exponential import Expm, expm, expm_adjoint, expm_frechet
from kernelgen.linalg.products import Gemm, gemm

__all__ = ["Expm", "Gemm", "expm", "expm_adjoint", "expm_frechet", "gemm"]
