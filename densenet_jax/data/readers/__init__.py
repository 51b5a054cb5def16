"""Readers of users' own data. `registry.py` has the table of formats, where a new one is added."""
