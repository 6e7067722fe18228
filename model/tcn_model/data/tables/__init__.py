"""Makes sequences of a table of any format, in its long, wide or continuous shape."""
