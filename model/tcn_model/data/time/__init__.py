"""Times in a file: how they are spelled, and the order and rate that they give its steps."""
