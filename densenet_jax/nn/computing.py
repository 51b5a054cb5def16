"""The ways to compute one architecture's function. Commands that need no JAX read them too."""

from typing import Literal, get_args

from densenet_jax.errors import require_choice

Formulation = Literal["fast", "standard"]
# "tf32" stores float32, and lets an accelerator round the operands of each product to 10 bits.
Precision = Literal["float32", "tf32", "bfloat16"]
# How new weights are drawn: as by the Lasagne recipe, the DenseNet authors or the Wide ResNet's.
Scheme = Literal["fan-in", "fan-out", "wrn"]


def require_computable(formulation: Formulation, precision: Precision) -> None:
    require_choice("formulation", formulation, get_args(Formulation))
    require_choice("precision", precision, get_args(Precision))
