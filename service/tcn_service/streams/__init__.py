"""Streams as a service: their ids, order, retries, versions, expiry and storage."""
