"""Turns a float32 model file into an int8 one, calibrated on data."""
