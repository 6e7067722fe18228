"""Serves model files over HTTP and WebSockets."""
