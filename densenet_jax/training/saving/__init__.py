"""The files of a run: its checkpoint, its outputs, and what protects finished work."""
