"""Batched dense linear algebra: matrix products and exponentials."""

from kernelgen.linalg.exponential import expm, expm_adjoint, expm_frechet
from kernelgen.linalg.products import gemm

__all__ = ["expm", "expm_adjoint", "expm_frechet", "gemm"]
