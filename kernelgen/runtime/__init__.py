"""Devices, queues, the launch of generated code, and the disk cache. Knows no formula."""
