"""Checks of single pairs against mpmath."""
