"""The papers' published results: their rows, running them, and comparing ours with them."""
