"""Writes the graphs that run a program: for batches, for streams and in int8."""
