"""Deep zoom, by perturbation of a reference orbit."""
