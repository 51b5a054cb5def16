"""Opening weights of any kind."""

from densenet_jax.errors import UserError
from densenet_jax.files.npz import read_npz
from densenet_jax.files.paths import PathLike, expand_home, locate
from densenet_jax.weights import lasagne, native, pretrained, state_dicts
from densenet_jax.weights.weights import Weights


def load_weights(source: PathLike, task: str | None = None) -> Weights:
    """Read a model in any format that we know.

    Args:
        source: Our `.npz` or checkpoint, the Lasagne recipe's `.npz`, a PyTorch state dict, or
            `hf:OWNER/NAME`.
        task: The kind of task of a state dict that does not tell its own. Other files ignore it.

    Returns:
        The model as plain data.
    """
    file = locate(source)
    name = file.typed
    if name.startswith(pretrained.HUB_PREFIX):
        return pretrained.from_hub(name, task)
    if file.suffix in state_dicts.SUFFIXES:
        # The hub's cache holds links, so the config lies beside the name, not beside its target.
        return pretrained.from_file(file, expand_home(name).with_name("config.json"), task)
    arrays = read_npz(file)
    if any(key.startswith("arr_") for key in arrays):
        return lasagne.from_arrays(arrays, name)
    return native.from_arrays(arrays, name)


def require_task(weights: Weights, source: str = "the state dict") -> None:
    """Refuse weights of which it is not known what their outputs mean.

    Args:
        weights: The model.
        source: What messages call its file.
    """
    if not weights.data.task_known:
        count = len(weights.data.task.names)
        softmax = "--task classification for a softmax, " * (count > 1)
        raise UserError(
            f"{source} does not say what its {count} output(s) mean: give {softmax}--task "
            "multilabel for a sigmoid on each, or --task regression for the outputs as they are"
        )
