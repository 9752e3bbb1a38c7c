"""kernelgen's cache on disk, and the care of those that drivers and libraries keep."""
