"""The data sets that are known by name, and their downloads. `registry.py` lists them."""
