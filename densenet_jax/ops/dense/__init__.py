"""The fast dense block, which keeps all maps in one buffer and works on it a tile at a time.

Read `unit` first, and then `block`. docs/fast-formulation.md explains the design.
"""
