"""From sympy to real arithmetic on a tape."""
