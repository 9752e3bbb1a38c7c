"""The pairs within a cutoff: the searches for them, and the kernels that visit them."""
