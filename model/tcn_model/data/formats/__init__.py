"""A reader for each file format. It gives a dataset, or a table that is still to be understood."""
