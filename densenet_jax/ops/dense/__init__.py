"""The fast dense block, which works on one buffer, a tile at a time."""
