"""Zoom films: a key frame for each halving of the width, and the frames between them."""
