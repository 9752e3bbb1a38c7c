"""Check the arguments of a particle call."""
