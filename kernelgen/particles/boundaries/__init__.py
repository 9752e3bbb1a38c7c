"""Curves, and layer potentials on them."""
