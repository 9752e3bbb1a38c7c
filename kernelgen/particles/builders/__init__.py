"""The loopy kernels of particle sums."""
