"""Curves in the plane."""
