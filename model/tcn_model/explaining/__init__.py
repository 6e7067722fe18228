"""Finds the evidence for an answer."""
