"""DenseNets and Wide ResNets on JAX."""
