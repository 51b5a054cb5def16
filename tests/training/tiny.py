"""One small model and its data, so that many tests share a compiled program."""

import numpy as np

import densenet_jax as dn
from densenet_jax.training.defaults import ModelRequest
from densenet_jax.training.options import Options
from densenet_jax.training.plan import make_plan

DESIGN = dn.architecture(blocks=(1,), growth_rate=4, stem_channels=8)
FLAGS = ["--blocks=1", "-k=4", "--stem-channels=8", "--batch-size=16", "--devices=1"]


def separable(count=64, seed=0):
    """Noise [count, 8, 8, 3], in which the first channel's mean tells two classes apart."""
    x = np.random.default_rng(seed).standard_normal((count, 8, 8, 3), np.float32)
    y = np.arange(count) % 2
    x[..., 0] += (y - 0.5)[:, None, None]
    return x, y


def fit(data, **options):
    return dn.fit(DESIGN, data, **{"epochs": 10, "batch_size": 16, "devices": 1} | options)


def plan(dataset, model=None, **options):
    request = ModelRequest(model) if model is None or isinstance(model, str) else model
    return make_plan(request, dataset, None, Options(**options))
