"""Data that is spread over several files, which belong together by their names."""
