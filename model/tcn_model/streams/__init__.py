"""Streams: their table, the append, input checks and events."""
