"""The fast formulation of DenseNet."""

from densenet_jax import densenet


class DenseNet(densenet.DenseNet):
    """The same function of the same variables as the standard formulation."""
