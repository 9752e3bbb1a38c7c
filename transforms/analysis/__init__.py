"""Questions about a kernel's loops. Nothing here changes a kernel."""
