"""Transforms for any loop nest that a user wrote, whether or not it has a plain form."""
