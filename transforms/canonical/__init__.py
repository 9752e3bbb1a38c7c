"""From a user's loop nest to a plain kernel, which the passes can schedule."""
