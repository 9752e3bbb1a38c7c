"""Each module lists its cases in `CASES`."""
