"""Timings and memory, measured beside PyTorch. docs/performance.md gives the method."""
