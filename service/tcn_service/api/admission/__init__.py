"""Decides whether a request is let in: by its key, its site and the room that is left."""
