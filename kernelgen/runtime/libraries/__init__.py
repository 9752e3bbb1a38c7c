"""The calls that backends take from other libraries: sorts and Fourier transforms."""
