"""A model's stages, with what each costs. It is all arithmetic, so JAX is not imported."""

import math
from dataclasses import dataclass
from typing import Any

from densenet_jax.architectures import Architecture
from densenet_jax.errors import UserError, require_counts
from densenet_jax.nn.computing import Formulation, Precision, require_computable
from densenet_jax.nn.initialization import Shape
from densenet_jax.nn.outline import Stage, outline
from densenet_jax.runtime.memory import training_memory
from densenet_jax.text import align_table, shape_text, size_text

MAX_BATCH_VALUES = 1 << 40


@dataclass(frozen=True)
class Summary:
    """The size and the cost of a network. It prints as a table of its stages."""

    model: str
    input_shape: Shape
    stages: list[Stage]
    parameters: int
    flops: int  # For a forward pass on one example. A multiply-add counts as two.
    batch_size: int
    memory_bytes: int  # An estimate for a training step, on one device.

    def as_dict(self) -> dict[str, Any]:
        """Convert the summary for JSON.

        Returns:
            Its fields, with a dict for each stage.
        """
        facts = ("name", "shape", "parameters", "flops")
        stages = [{fact: getattr(stage, fact) for fact in facts} for stage in self.stages]
        return vars(self) | {"stages": stages}

    def __str__(self) -> str:
        rows = [(s.name, shape_text(s.shape), s.parameters, s.flops) for s in self.stages]
        rows.append(("total", "", self.parameters, self.flops))
        cells = [(name, shape, f"{count:,}", f"{flops:,}") for name, shape, count, flops in rows]
        return "\n".join(
            [
                f"{self.model} on {shape_text(self.input_shape)}",
                align_table([("stage", "output", "parameters", "FLOPs"), *cells]),
                f"Training at batch {self.batch_size} needs about {size_text(self.memory_bytes)}.",
            ]
        )


def summary(
    architecture: Architecture,
    input_shape: Shape = (32, 32, 3),
    outputs: int = 10,
    *,
    batch_size: int = 64,
    formulation: Formulation = "fast",
    precision: Precision = "float32",
) -> Summary:
    """Work out a network's shapes, parameters and costs, without allocating or compiling anything.

    Args:
        architecture: The network.
        input_shape: The shape [*spatial, channels] of one example.
        outputs: The number of classes, labels or targets.
        batch_size: The batch for which to estimate the memory of training.
        formulation: The formulation for which to estimate it.
        precision: The precision for which to estimate it.

    Returns:
        The summary.
    """
    require_computable(formulation, precision)
    require_counts(classes=[outputs], batch_size=[batch_size])
    if batch_size * math.prod(input_shape) > MAX_BATCH_VALUES:
        raise UserError("a batch would be past the limit of 2^40 values: reduce it or the input")
    stages = outline(architecture, tuple(input_shape), outputs)
    return Summary(
        str(architecture),
        tuple(input_shape),
        stages,
        sum(stage.parameters for stage in stages),
        sum(stage.flops for stage in stages),
        batch_size,
        training_memory(architecture, stages, batch_size, formulation, precision),
    )
