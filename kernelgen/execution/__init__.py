"""Running, chunking, verifying and tuning a plan."""
