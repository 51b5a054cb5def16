"""A stored file of format version 2, which stands for those that users hold.

`python -m tests.weights.test_version2` writes it. Never do so once that version has been released.
"""

import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from densenet_jax.data.leaks.digests import digest_texts
from densenet_jax.data.leaks.seen import Seen
from densenet_jax.files.npz import read_npz, write_npz
from densenet_jax.weights.loading import load_weights
from densenet_jax.weights.native import from_arrays, to_arrays
from tests.weights.models import assert_refused, random_model

FILE = Path(__file__).with_name("version2.npz")
PARTS = [part.name for part in fields(Seen)]


def make_seen(run):
    return Seen(*(np.sort(digest_texts(f"{run} {part} {i}" for i in range(5))) for part in PARTS))


def write_version2_file():
    write_npz(FILE, to_arrays(replace(random_model(), seen=(make_seen(0), make_seen(1)))))


def test_a_version_2_file_opens_whole():
    stored, model = read_npz(FILE), load_weights(FILE)
    np.testing.assert_equal([vars(x) for x in model.seen], [vars(make_seen(i)) for i in (0, 1)])
    again = to_arrays(model)
    assert again.keys() == stored.keys()
    for key in stored:
        if key.startswith(("params/", "batch_stats/")):
            np.testing.assert_array_equal(again[key], stored[key])
    old, new = (json.loads(str(each["description"])) for each in (stored, again))
    assert old.pop("version") == 2
    for name, part in old.items():  # A later release may add fields.
        assert part.items() <= new[name].items() if isinstance(part, dict) else part == new[name]


@pytest.mark.parametrize("key", ["seen/0/examples", "seen/0/other", "seen/x"])
def test_damaged_digests_are_refused(key):
    arrays = read_npz(FILE)
    damaged = arrays | {key: arrays["seen/0/examples"][:-3]}
    assert_refused(from_arrays, damaged, "f.npz", match="in f.npz is damaged")


if __name__ == "__main__":
    write_version2_file()
