import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densenet_jax.data.statistics import measure_normalization


@given(st.lists(st.integers(2, 24), min_size=3, max_size=4), st.sampled_from([0, 1e4, -1e6]))
def test_moments_equal_numpys_in_float64(shape, offset):
    inputs = (offset + np.random.default_rng(0).normal(size=shape)).astype(np.float32)
    values = inputs.reshape(-1, shape[-1]).astype(np.float64)
    measured = measure_normalization(inputs)
    assert measured.mean == pytest.approx(values.mean(0), rel=1e-12, abs=1e-12)
    assert measured.std == pytest.approx(values.std(0), rel=1e-10)


def test_a_constant_channel_among_many_chunks():
    inputs = np.random.default_rng(0).normal(size=(3000, 100, 2)).astype(np.float32)
    inputs[..., 1] = 0.1
    measured = measure_normalization(inputs)
    assert measured.std == (pytest.approx(inputs[..., 0].std(dtype=np.float64), rel=1e-12), 1)
    assert not measured(inputs)[..., 1].any()
