"""Read the files that particles come in, with one format a module."""
