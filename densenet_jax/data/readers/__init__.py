"""Readers of users' own data, one file for each format."""
