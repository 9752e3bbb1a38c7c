"""The `kernelgen` command, a thin layer on the library."""
