"""The standard formulation is the oracle of other tests, so it must owe nothing to the fast one."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from densenet_jax import architecture
from densenet_jax.networks import build_network
from tests.oracles.comparing import OUTPUTS, assert_close, make_variables

# Between them, these two have every kind of layer.
DENSENET = architecture(
    "densenet-bc", blocks=(1, 1), growth_rate=2, stem="imagenet", head_units=(4,), dropout=0.2
)
WIDE = architecture("wrn-10-1", stem_channels=4, pooling="max", dropout=0.2)
CASES = [pytest.param(DENSENET, (17, 15, 2), id="densenet"), pytest.param(WIDE, (9, 2), id="wide")]
MASK = np.float32([1, 1, 1, 1, 1, 0])

jit_quickly = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def make_inputs(shape):
    return np.random.default_rng(1).standard_normal((len(MASK), *shape), np.float32)


def train_forward(network, variables, x, mask=MASK):
    rngs = {"dropout": jax.random.key(0)}
    return network.apply(variables, x, True, mask, rngs=rngs, mutable="batch_stats")


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(("design", "shape"), CASES)
def test_it_is_plain_lax(design, shape, platform):
    network = build_network(design, OUTPUTS, "standard").clone(platform=platform)
    variables, x = make_variables(design, shape), make_inputs(shape)
    layers = variables["params"]
    for function in (partial(train_forward, network), network.apply):
        program = str(jax.make_jaxpr(function)(variables, x))
        tricks = r"custom_\w+|stop_gradient|checkpoint|remat|barrier|\bscan\b|\bwhile\b"
        assert re.findall(tricks, program) == []
        # There is one product for each kernel, and so none with an identity matrix.
        assert program.count("conv_general_dilated") == sum("conv" in name for name in layers)
        assert program.count("dot_general") == sum("head" in name for name in layers)


@pytest.mark.parametrize(("design", "shape"), CASES)
def test_first_and_second_derivatives_match_finite_differences(design, shape):
    """In float64 the step can be so small that no activation crosses the kink of ReLU."""
    with jax.enable_x64():
        network = build_network(design, OUTPUTS, "standard").clone(dtype="float64")
        variables, x = jax.tree.map(np.float64, (make_variables(design, shape), make_inputs(shape)))
        point, unravel = ravel_pytree((variables["params"], x))
        direction, step = np.random.default_rng(2).standard_normal(len(point)), 1e-8

        def loss(point):
            params, x = unravel(point)
            outputs, _ = train_forward(network, variables | {"params": params}, x)
            return (jax.numpy.sin(outputs) * MASK[:, None]).sum()

        @jit_quickly
        def differentiate(point):
            return jax.jvp(jax.value_and_grad(loss), (point,), (direction,))

        (_, gradient), (slope, curvature) = differentiate(point)
        ahead, behind = (differentiate(point + sign * step * direction)[0] for sign in (1, -1))
        differences = jax.tree.map(lambda a, b: (a - b) / (2 * step), ahead, behind)
        assert np.abs(curvature).max() > 1
        assert_close((slope, curvature), differences, 1e-6)
        assert_close(gradient @ direction, differences[0], 1e-6)


def test_devices_with_padding_give_the_results_of_one_device_without():
    shape, network = (17, 2), build_network(DENSENET, OUTPUTS, "standard")
    variables, x = make_variables(DENSENET, shape), make_inputs(shape)

    def loss(network, params, x, mask):
        outputs, moved = train_forward(network, variables | {"params": params}, x, mask)
        return (jax.numpy.sin(outputs) * mask[:, None]).sum(), moved

    def on_device(params, x, mask):
        share, moved = loss(network.clone(axis_name="devices"), params, x, mask)
        return jax.lax.psum(share, "devices"), moved

    mesh, split = Mesh(jax.devices()[:2], ("devices",)), PartitionSpec("devices")
    specs = (PartitionSpec(), split, split)
    on_both = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=PartitionSpec())
    shared, single = (
        jit_quickly(jax.value_and_grad(function, has_aux=True))(
            variables["params"], x[:n], MASK[:n]
        )
        for function, n in [(on_both, 6), (partial(loss, network), 5)]
    )
    assert_close(shared, single)


@pytest.mark.parametrize(("design", "shape"), CASES)
def test_an_example_of_nans_gives_nans(design, shape):
    x = make_inputs(shape)
    x[1] = np.nan
    network = build_network(design, OUTPUTS, "standard")
    outputs = jit_quickly(network.apply)(make_variables(design, shape), x)
    assert np.isnan(outputs).all(1).tolist() == [False, True, False, False, False, False]
