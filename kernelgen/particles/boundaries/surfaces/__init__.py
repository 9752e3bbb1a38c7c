"""Surfaces in space."""
