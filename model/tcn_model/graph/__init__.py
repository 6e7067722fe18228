"""Reads an ONNX graph as a causal program, and writes plans from that program."""
