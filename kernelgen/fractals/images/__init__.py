"""Colours, and datasets of coloured images."""
