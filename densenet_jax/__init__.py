"""DenseNets and Wide ResNets on JAX. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from densenet_jax.api import fit as fit
    from densenet_jax.api import load as load
    from densenet_jax.architectures import architecture as architecture
    from densenet_jax.data.dataset import Dataset as Dataset
    from densenet_jax.data.sources import load_dataset as load_dataset
    from densenet_jax.errors import UserError as UserError
    from densenet_jax.hosts import join_hosts as join_hosts
    from densenet_jax.model import Model as Model
    from densenet_jax.reports.activation_maps import activation_maps as activation_maps
    from densenet_jax.reports.curves import plot as plot
    from densenet_jax.reports.evaluation import evaluate as evaluate
    from densenet_jax.reports.predictions import predict as predict
    from densenet_jax.reports.summary import summary as summary
    from densenet_jax.reproducing import reproduce as reproduce
    from densenet_jax.training.history import History as History
    from densenet_jax.training.history import load_history as load_history
    from densenet_jax.training.loop import Run as Run
    from densenet_jax.training.observer import Observer as Observer

_MODULES = {
    "Dataset": "data.dataset",
    "History": "training.history",
    "Model": "model",
    "Observer": "training.observer",
    "Run": "training.loop",
    "UserError": "errors",
    "activation_maps": "reports.activation_maps",
    "architecture": "architectures",
    "evaluate": "reports.evaluation",
    "fit": "api",
    "join_hosts": "hosts",
    "load": "api",
    "load_dataset": "data.sources",
    "load_history": "training.history",
    "plot": "reports.curves",
    "predict": "reports.predictions",
    "reproduce": "reproducing",
    "summary": "reports.summary",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
