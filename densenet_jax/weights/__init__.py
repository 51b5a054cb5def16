"""Weight files: our own format, and conversion from and to others."""
