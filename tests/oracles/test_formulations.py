"""The fast formulation computes the standard one's function, however it lays the work out."""

import re
from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

from densenet_jax.architectures import architecture
from densenet_jax.data.description import Normalization
from densenet_jax.networks import build_network
from densenet_jax.nn.fast_layers import ARRANGED
from densenet_jax.ops import parts, wide_convolution
from densenet_jax.ops.convolution import convolve
from densenet_jax.ops.dense import block as dense_block
from densenet_jax.ops.dense import tiling
from densenet_jax.ops.dropout import drop, example_seeds, layer_seed, pixel_seeds
from densenet_jax.ops.pooling import max_pool
from densenet_jax.runtime import inference
from densenet_jax.runtime.inference import Runner
from tests.oracles.comparing import (
    OUTPUTS,
    apply_network,
    as_users_run,
    assert_close,
    make_variables,
    on_the_cpu,
)


def results(network, variables, x, mask):
    """Outputs in both modes, the running statistics, and the gradients of weights and inputs."""
    direction = np.random.default_rng(2).standard_normal((len(x), OUTPUTS)) * mask[:, None]

    def loss(params, x):
        state, rngs = variables | {"params": params}, {"dropout": jax.random.key(5)}
        trained, moved = network.apply(state, x, True, mask, rngs=rngs, mutable="batch_stats")
        found = {"trained": trained * mask[:, None], "evaluated": network.apply(state, x), **moved}
        return (trained * direction).sum(), found

    # Compiling is all of these tests' time. A GPU still gets the options that users get.
    quickly = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else None
    differentiate = jax.jit(jax.grad(loss, (0, 1), has_aux=True), compiler_options=quickly)
    with as_users_run(network):
        return jax.device_get(differentiate(variables["params"], x))


@st.composite
def densenets(draw):
    design = architecture(
        blocks=draw(st.lists(st.integers(1, 3), min_size=1, max_size=2)),
        growth_rate=draw(st.integers(1, 4)),
        stem_channels=draw(st.integers(1, 5)),
        bottleneck=draw(st.booleans()),
        compression=draw(st.sampled_from([1.0, 0.5])),
        kernel_size=draw(st.sampled_from([3, 1, 5])),
        dropout=draw(st.sampled_from([0.2, 0.0])),
        pooling=draw(st.sampled_from(["avg", "max", "flatten"])),
    )
    rank = draw(st.sampled_from([2, 1, 3]))
    sides = draw(st.tuples(*[st.integers(2, 12 if rank < 3 else 4)] * rank))
    return design, (*sides, draw(st.integers(1, 3)))


@settings(max_examples=6)
@given(
    model=densenets(),
    examples=st.integers(3, 7),
    tile_pixels=st.sampled_from([40, 1024]),
    stacked=st.booleans(),
    platform=st.sampled_from(["cpu", "gpu"]),
)
@example((architecture(blocks=(3, 2), growth_rate=3, dropout=0.2), (8, 6, 3)), 5, 100, True, "cpu")
@example((architecture("densenet-bc", depth=16, dropout=0.2), (8, 4, 1)), 4, 64, True, "cpu")
@example((architecture("densenet-bc", blocks=(2, 1), dropout=0.2), (5, 6, 2)), 3, 1, False, "gpu")
@example((architecture(blocks=(3, 2), growth_rate=3, dropout=0.2), (8, 6, 3)), 5, 1, True, "gpu")
@example((architecture("wrn-10-1", dropout=0.3), (8, 7, 3)), 5, 120, False, "cpu")
def test_outputs_gradients_and_running_statistics(model, examples, tile_pixels, stacked, platform):
    design, shape = model
    variables = make_variables(design, shape)
    x = np.random.default_rng(3).standard_normal((examples, *shape), np.float32)
    mask = np.float32(np.arange(examples) < max(3, examples - 1))
    # The oracle takes none of the CPU's special paths, even in its convolutions.
    standard = build_network(design, OUTPUTS, "standard").clone(platform="gpu")
    with (
        mock.patch.object(tiling, "TILE_PIXELS", tile_pixels),
        mock.patch.object(tiling, "FEWEST_PHASE_PIXELS", 0),
        mock.patch.object(parts, "PART_PIXELS", tile_pixels),
        mock.patch.object(dense_block, "MULTIPLICATIONS_WORTH_A_GROUP", 1e9 if stacked else 0),
    ):
        fast = results(build_network(design, OUTPUTS).clone(platform=platform), variables, x, mask)
    assert_close(fast, results(standard, variables, x, mask))


@settings(max_examples=12)
@given(
    sides=st.lists(st.integers(1, 8), min_size=1, max_size=3),
    size=st.sampled_from([3, 1, 7]),
    stride=st.sampled_from([2, 1]),
    inputs=st.sampled_from([3, 5]),
    part_pixels=st.sampled_from([16, 4096]),
)
@example([2, 4], 3, 2, 3, 16)  # Two parts, the second half empty.
@example([5, 4], 3, 1, 3, 16)
@example([5, 4], 3, 1, 5, 16)
def test_the_cpu_convolution_has_autodiffs_gradients(sides, size, stride, inputs, part_pixels):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, *sides, inputs), np.float32)
    kernel = rng.standard_normal((*[size] * len(sides), inputs, 2), np.float32)
    with mock.patch.object(parts, "PART_PIXELS", part_pixels):
        assert_same_convolution(partial(convolve, stride=stride, for_cpu=True), x, kernel, stride)


@settings(max_examples=8)
@given(
    sides=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    examples=st.integers(1, 5),
    part_pixels=st.sampled_from([16, 4096]),
)
@example([8, 5], 5, 80)
def test_winograds_wide_convolution_is_the_direct_one(sides, examples, part_pixels):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((examples, *sides, 3), np.float32)
    kernel = rng.standard_normal((*[3] * len(sides), 3, 2), np.float32)

    def unactivated(x, kernel):
        return wide_convolution.convolve_wide(lambda x, *_: x, x, None, np.float32(0), kernel)

    with mock.patch.object(parts, "PART_PIXELS", part_pixels):
        assert_same_convolution(unactivated, x, kernel)


def assert_same_convolution(ours, x, kernel, stride=1):
    def found(function, x, kernel):
        y, pull_back = jax.vjp(function, x, kernel)
        return y, pull_back(jax.numpy.sin(y))

    functions = ours, partial(convolve, stride=stride)
    with on_the_cpu():
        both = jax.jit(lambda *operands: [found(f, *operands) for f in functions])(x, kernel)
    assert_close(*both)


@pytest.mark.parametrize(
    "design", [architecture("densenet-bc", blocks=(2, 2)), architecture("wrn-10-1")], ids=str
)
def test_weights_arranged_once_give_the_same_outputs(design):
    network = build_network(design, OUTPUTS).clone(platform="cpu")  # Only a CPU arranges them.
    variables = make_variables(design, (8, 8, 1))
    x = np.random.default_rng(0).standard_normal((2, 8, 8, 1), np.float32)
    outputs, kept = apply_network(network, variables, x, mutable=ARRANGED)
    assert kept[ARRANGED]
    assert_close(apply_network(network, variables | kept, x), outputs, 1e-6)
    assert ARRANGED not in jax.eval_shape(network.init, jax.random.key(0), x)


@pytest.mark.parametrize(
    ("model", "height", "train"),
    [("densenet", 512, False), ("densenet", 6, True), ("wrn-10-1", 6, True)],
)
def test_arranged_weights_are_ignored_for_another_layout_and_in_training(model, height, train):
    design = architecture(model, depth=10)
    network = build_network(design, OUTPUTS).clone(platform="cpu")
    variables, x = make_variables(design, (6, 4, 1)), np.zeros((2, 6, 4, 1), np.float32)
    kept = jax.eval_shape(lambda: network.apply(variables, x, mutable=ARRANGED)[1])

    def program(variables):
        x = np.zeros((2, height, 4, 1), np.float32)
        return network.apply(variables, x, train, mutable="batch_stats" if train else False)

    traced = jax.make_jaxpr(lambda kept: program(variables | kept))(kept).jaxpr
    read = {id(each) for equation in traced.eqns for each in equation.invars}
    assert traced.invars
    assert not read & set(map(id, traced.invars))


@pytest.mark.parametrize(
    ("changes", "shape"),
    [
        # This is large enough for a CPU to lay one example out differently from two.
        ({"stem": "imagenet", "stem_channels": 5}, (80, 56, 3)),
        ({"stem": "imagenet"}, (22, 2)),
        ({"pooling": "flatten"}, (4, 6, 1)),
    ],
)
def test_an_example_gets_the_standard_outputs_alone_and_among_others(changes, shape):
    design = architecture("densenet-bc", blocks=(2, 1), growth_rate=3, **changes)
    variables, unscaled = make_variables(design, shape), Normalization((0.0,), (1.0,))
    x = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
    standard = build_network(design, OUTPUTS, "standard").clone(platform="gpu")
    expected = apply_network(standard, variables, x)
    runner, reports = Runner(build_network(design, OUTPUTS), variables, unscaled), []
    found = runner(inference.outputs, x, lambda *done: reports.append(done), np.array([2]))
    assert reports == [(1, 1)]
    assert_close(found, expected[2:])
    assert_close(runner(inference.outputs, x), expected)


def test_a_nan_stays_in_its_own_example():
    design, shape = architecture("densenet-bc", blocks=(2, 1), growth_rate=3), (16, 16, 1)
    x = np.ones((3, *shape), np.float32)
    x[1, 3, 4] = np.nan
    found = apply_network(build_network(design, OUTPUTS), make_variables(design, shape), x)
    assert np.isnan(found).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("shape", [(2, 7, 3), (2, 6, 5, 3), (1, 4, 3, 2, 2)])
def test_max_pool_is_the_compilers_own(shape):
    x, rank = np.random.default_rng(0).standard_normal(shape, np.float32), len(shape) - 2
    window, strides = ((1, *[size] * rank, 1) for size in (3, 2))
    margins = [(0, 0), *[(1, 1)] * rank, (0, 0)]
    expected = jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, strides, margins)
    np.testing.assert_array_equal(jax.jit(max_pool)(x), expected)


def test_bfloat16_keeps_float32_weights_statistics_and_outputs():
    design, shape = architecture("densenet-bc", blocks=(2, 1), growth_rate=4), (8, 8, 3)
    variables = make_variables(design, shape)
    x, mask = np.random.default_rng(3).standard_normal((8, *shape), np.float32), np.ones(8)
    exact, rounded, textbook = (
        results(build_network(design, OUTPUTS, *how).clone(platform="cpu"), variables, x, mask)
        for how in [("standard", "float32"), ("fast", "bfloat16"), ("standard", "bfloat16")]
    )
    assert {leaf.dtype for leaf in jax.tree.leaves(rounded)} == {np.dtype("float32")}
    assert_close(rounded[1], exact[1], 0.02)  # bfloat16 has 8 bits.

    # Rounding moves activations across ReLU's kink, so gradients differ far more than outputs.
    def gradient_error(found):
        return np.linalg.norm(ravel_pytree(found[0][0])[0] - ravel_pytree(exact[0][0])[0])

    assert 0 < gradient_error(rounded) < gradient_error(textbook)


# TF32 keeps 11 bits of each operand, and bfloat16 keeps 8. The first limit is on the largest error
# of any output or statistic. The second is on the error of the whole gradient, relative to its
# length, and is wider because rounding moves some activations across ReLU's kink. Emulated on a
# CPU by cutting the operands short, which is the worst way to round, TF32 errs by 0.004 and 0.015.
@pytest.mark.parametrize(
    ("precision", "limit", "gradient_limit"), [("tf32", 0.01, 0.05), ("bfloat16", 0.02, 0.2)]
)
def test_an_accelerators_rounded_products_stay_near_float32(precision, limit, gradient_limit):
    # The channels are multiples of 8, without which a GPU may leave its tensor cores unused.
    design, shape = architecture("densenet-bc", blocks=(2, 1), growth_rate=8), (8, 8, 8)
    variables = make_variables(design, shape)
    x, mask = np.random.default_rng(3).standard_normal((8, *shape), np.float32), np.ones(8)
    (exact_gradients, exact), (gradients, rounded) = (
        results(build_network(design, OUTPUTS, *how).clone(platform="gpu"), variables, x, mask)
        for how in [("standard", "float32"), ("fast", precision)]
    )
    assert_close(rounded, exact, limit)
    found, expected = (ravel_pytree(each[0])[0] for each in (gradients, exact_gradients))
    assert np.linalg.norm(found - expected) < gradient_limit * np.linalg.norm(expected)


@pytest.mark.parametrize("formulation", ["fast", "standard"])
@pytest.mark.parametrize("model", ["densenet-bc", "wrn-10-1"])
@pytest.mark.parametrize(("precision", "asked"), [("float32", "HIGHEST"), ("tf32", "HIGH")])
def test_every_product_asks_an_accelerator_for_its_precision(precision, asked, model, formulation):
    """A CPU computes both precisions alike, so this reads the request from the program."""
    design, shape = architecture(model, depth=10), (8, 8, 3)
    network = build_network(design, OUTPUTS, formulation, precision).clone(platform="gpu")
    x = np.zeros((2, *shape), np.float32)

    def loss(variables):
        return network.apply(variables, x, True, mutable="batch_stats")[0].sum()

    with as_users_run(network):
        program = jax.jit(jax.grad(loss)).lower(make_variables(design, shape)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert len(products) > 10
    assert all(len(re.findall(rf"\b{asked}\b", product)) == 2 for product in products)


def test_dropout_drops_its_share_independently():
    seeds = pixel_seeds(example_seeds(jax.random.key(0), np.arange(64)), (16, 16))
    ones = np.ones((64, 16, 16, 12), np.float32)
    first, second = (np.asarray(drop(ones, 0.2, seeds, layer_seed(name), -1)) for name in "ab")
    assert set(np.unique(first)) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.004)
    for other in (second, *(np.roll(first, 1, axis) for axis in range(4))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
