"""Special functions: their sympy classes, their closed forms and their limits."""
