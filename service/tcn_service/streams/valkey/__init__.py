"""Streams in Valkey or Redis, where any replica can go on with them."""
