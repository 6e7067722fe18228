"""Runs plans in ONNX Runtime, and owns the streams' caches."""
