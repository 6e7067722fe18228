"""Trains a network and exports it. `run.py` shows the whole, and `recipes.py` its choices."""
