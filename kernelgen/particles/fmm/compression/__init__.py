"""From the values of a kernel to the tables of its far field."""
