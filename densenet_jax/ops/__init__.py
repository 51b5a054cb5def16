"""Array operations: arrays in, arrays out, for any number of spatial dimensions."""
