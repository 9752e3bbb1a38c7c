"""The steps that take strengths through the tree."""
