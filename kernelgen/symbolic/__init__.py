"""From sympy formulas to real-valued pymbolic assignments. Knows neither loopy nor devices."""
