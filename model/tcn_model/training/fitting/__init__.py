"""How a network and its partner get their weights, and how they are calibrated."""
