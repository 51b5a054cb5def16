"""Data sets: one type, one file per source."""
