"""Rows that are still being written, read as they arrive."""
