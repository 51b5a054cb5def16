"""The choices of how a network is computed. This module imports no JAX, so any command can."""

from typing import Literal, get_args

from densenet_jax.errors import require_choice

Formulation = Literal["fast", "standard"]
# "tf32" stores float32, but lets an accelerator round the operands of each product to 10 bits.
Precision = Literal["float32", "tf32", "bfloat16"]
# How new weights are drawn: as in the Lasagne recipe, by DenseNet's authors, or by Wide ResNet's.
Scheme = Literal["fan-in", "fan-out", "wrn"]


def require_computable(formulation: Formulation, precision: Precision) -> None:
    """Raise a `UserError` unless both choices are known.

    Args:
        formulation: "fast" or "standard".
        precision: "float32", "tf32" or "bfloat16".
    """
    require_choice("formulation", formulation, get_args(Formulation))
    require_choice("precision", precision, get_args(Precision))


def product_type(precision: Precision, platform: str) -> Precision:
    """Tell how precise the convolutions and matrix products of a run really are.

    Args:
        precision: The precision that the run asked for.
        platform: JAX's name for its devices: "cpu", "gpu" or "tpu".

    Returns:
        The narrowest type that a value is rounded to on its way into a product. That is the type
        asked for, except that a CPU has no TF32 and keeps float32.
    """
    return "float32" if (precision, platform) == ("tf32", "cpu") else precision
