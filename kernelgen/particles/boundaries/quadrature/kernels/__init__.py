"""The kernels that integrate over near panels, and apply the corrections."""
