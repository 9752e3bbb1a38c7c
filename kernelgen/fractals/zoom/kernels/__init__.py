"""What the device does with those tables."""
