"""Kernels G(x, y) as formulas."""
