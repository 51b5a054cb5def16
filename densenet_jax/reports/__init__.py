"""Summaries, tables and pictures of models and runs."""
