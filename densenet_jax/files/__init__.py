"""Users' files: finding them, reading them safely, and writing them without losing anything."""
