"""Mesh files, which meshio reads and writes."""
