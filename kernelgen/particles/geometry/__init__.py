"""Which points are near which: cells and boxes."""
