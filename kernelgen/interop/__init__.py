"""What torch, Dask and SciPy need of kernelgen, whatever the operator."""
