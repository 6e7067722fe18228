"""Scores a model's answers and events against the truth."""
