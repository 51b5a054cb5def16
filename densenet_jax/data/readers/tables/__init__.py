"""Tables with one example a row, and what their columns mean."""
