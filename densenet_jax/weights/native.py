"""Our own format: named arrays and a JSON description. docs/weights.md specifies it."""

from collections.abc import Mapping

import numpy as np

from densenet_jax.errors import UserError
from densenet_jax.weights.assembling import Layout, assemble_weights
from densenet_jax.weights.metadata import describe, parse_description
from densenet_jax.weights.weights import Weights

DESCRIPTION_KEY = "description"
_LAYOUT = Layout(key=lambda *path: "/".join(path))


def to_arrays(weights: Weights) -> dict[str, np.ndarray]:
    """Convert a model to the content of a weights file.

    Args:
        weights: The model.

    Returns:
        Its description and its variables, by key.
    """
    return {DESCRIPTION_KEY: np.array(describe(weights)), **_LAYOUT.to_arrays(weights.variables)}


def from_arrays(arrays: Mapping[str, np.ndarray], source: str) -> Weights:
    """Read the model in a weights file or a checkpoint.

    Args:
        arrays: The file's content. A history and an optimiser's state in it are ignored.
        source: What messages call the file.

    Returns:
        The model.
    """
    if DESCRIPTION_KEY not in arrays:
        held = ", ".join(f"{key!r:.30}" for key in list(arrays)[:4]) or "nothing"
        raise UserError(
            f"{source} is not a weights file (it holds {held}): give one that --save-weights wrote"
        )
    model = parse_description(str(arrays[DESCRIPTION_KEY]), source)
    variables = {
        key: array
        for key, array in arrays.items()
        if key not in (DESCRIPTION_KEY, "errors")
        and not key.startswith(("checkpoint/", "history/"))
    }
    return assemble_weights(model, variables, _LAYOUT, source)
