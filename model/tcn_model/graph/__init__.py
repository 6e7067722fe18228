"""Reads a model file's graph as a causal program."""
