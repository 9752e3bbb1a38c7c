"""Layer potentials to a tolerance: a smooth rule, and corrections for the near panels."""
