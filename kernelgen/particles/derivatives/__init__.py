"""The derivatives of a sum, for torch."""
