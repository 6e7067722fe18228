"""What a caller may ask of a model, and what it answers."""
