"""The particle operators, which check a call and plan it."""
