"""The torch modules that a model file is exported from."""
