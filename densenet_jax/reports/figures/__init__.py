"""Reports that are drawn, with Matplotlib."""
