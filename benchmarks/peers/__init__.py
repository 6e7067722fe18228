"""This service against other servers, on the same weights."""
