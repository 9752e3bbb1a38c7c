"""Share a reduction among lanes, threads or groups."""
