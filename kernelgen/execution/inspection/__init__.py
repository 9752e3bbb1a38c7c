"""Walk a plan to print, count, check or time its kernels."""
