"""Time: how it is spelled, and how timed readings become evenly spaced steps."""
