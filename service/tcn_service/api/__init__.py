"""Routes and wire formats. They translate, and hold no logic."""
