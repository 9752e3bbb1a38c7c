"""What the host tabulates: the reference orbits, and the skips along them."""
