"""Rewrites of a kernel, one to a file. `Schedule.apply` puts them in order."""
