"""The processes that serve: their sockets, workers and memory."""
