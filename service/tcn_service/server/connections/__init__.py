"""The protocols that uvicorn serves with, and the limits on what a connection may hold.

They use parts of uvicorn that it doesn't promise to keep, so test each upgrade of it.
"""
