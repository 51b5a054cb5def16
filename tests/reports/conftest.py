"""The command line in this process, and untrained models saved with their data."""

from types import SimpleNamespace

import numpy as np
import pytest

import densenet_jax as dn
from tests.weights.models import random_model

# Three outputs for every task, so that all share one compiled program.
FOR_SIGNALS = dn.architecture(blocks=(1,), growth_rate=2, stem_channels=4)
ODD_NAMES = ("$x^$", "=1+1", "_猫")


@pytest.fixture
def table(tmp_path):
    """Writes `data.csv` and `model.npz` for a task."""

    def make(task):
        rng = np.random.default_rng(0)
        x = (rng.uniform(0, 250, (24, 1)) + rng.uniform(0, 30, (24, 8))).round(1)
        header, targets = {
            "classification": (["label"], np.resize(ODD_NAMES, (24, 1))),
            "multilabel": (ODD_NAMES, rng.integers(2, size=(24, 3))),
            "regression": (ODD_NAMES, rng.normal(1e5, 50, (24, 3))),
        }[task]
        rows = [[*"abcdefgh", *header], *([*a, *b] for a, b in zip(x, targets, strict=True))]
        path = tmp_path / "data.csv"
        path.write_text("\n".join(",".join(map(str, row)) for row in rows), "utf-8")
        data = dn.load_dataset(path, task=task, target=header)
        weights = random_model(FOR_SIGNALS, (8, 1), data.task.fit_to(data.train.targets))
        model = dn.Model(weights.with_data(format=data.format))
        model.save(tmp_path / "model.npz")
        return SimpleNamespace(model=model, x=data.train.inputs, y=data.train.targets)

    return make
