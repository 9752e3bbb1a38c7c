"""Choosing a schedule, by rule or by timing, and checking its results."""
