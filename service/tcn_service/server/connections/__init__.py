"""uvicorn's protocols, with less work for each request, and limits on what a connection holds.

They extend classes that uvicorn doesn't promise to keep, so test each upgrade of it.
"""
