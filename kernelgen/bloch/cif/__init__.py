"""Read a crystal from a CIF file."""
