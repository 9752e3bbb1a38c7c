"""What builders write: kernel specs, the writer of their loopy kernels, and plans."""
