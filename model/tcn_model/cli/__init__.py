"""The commands that work on data and model files."""
