"""Power series: symbolic ones near a singularity, and those that a kernel computes."""
