"""The files that say where in a fractal a picture is, one format a module."""
