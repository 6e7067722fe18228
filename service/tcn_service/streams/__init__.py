"""Streams: their offsets, retries, expiry and storage."""
