"""The adaptive tree, and the lists of what each box meets."""
