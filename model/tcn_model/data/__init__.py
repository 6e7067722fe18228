"""Users' files, read into one Dataset type."""
