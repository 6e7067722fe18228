"""Runs plans in ONNX Runtime, and owns the caches that make streams cheap."""
