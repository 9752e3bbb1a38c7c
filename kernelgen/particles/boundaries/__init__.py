"""Curves and surfaces, and layer potentials on them."""
