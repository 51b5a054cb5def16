"""Picture files: finding them in folders, decoding them, and fitting them to a network."""
