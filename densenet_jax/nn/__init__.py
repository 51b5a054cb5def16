"""What the Flax modules share: their base class, their layers, and their variables' shapes."""
