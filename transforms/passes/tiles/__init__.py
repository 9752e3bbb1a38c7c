"""The pass for a matrix product."""
