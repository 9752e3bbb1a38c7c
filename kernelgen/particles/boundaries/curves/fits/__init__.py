"""From a function or from vertices to the first panels of a curve."""
