"""The data sets that are known by name, and their downloads."""
