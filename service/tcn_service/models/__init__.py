"""The models being served, their earlier versions, and the files that they come from."""
