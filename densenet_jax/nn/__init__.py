"""What the Flax modules share: a base class, the layers, and the shapes of the variables."""
