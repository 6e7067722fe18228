"""Makes a model file from a TCN that was trained elsewhere."""
