"""What a run learns from: its split, its examples, and their random changes."""
