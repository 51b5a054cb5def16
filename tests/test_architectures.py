"""The named models' sizes, the descriptions that are refused, and the initial weights."""

import math

import jax
import numpy as np
import pytest
from scipy import stats

from densenet_jax.architectures import architecture
from densenet_jax.errors import UserError
from densenet_jax.networks import build_network
from densenet_jax.nn.variables import initial_variables, variable_shapes

CIFAR, IMAGENET = ((32, 32, 3), 10), ((224, 224, 3), 1000)


@pytest.mark.parametrize(
    ("name", "options", "data", "count"),
    [
        ("densenet", {}, CIFAR, 1_019_722),
        ("densenet", {"depth": 100}, CIFAR, 6_979_642),
        ("densenet", {"depth": 100, "growth_rate": 24}, CIFAR, 27_249_082),
        ("densenet-bc", {}, CIFAR, 769_162),
        ("densenet-bc", {"depth": 250, "growth_rate": 24}, CIFAR, 15_324_406),
        ("densenet-bc", {"depth": 190, "growth_rate": 40}, CIFAR, 25_624_430),
        ("densenet121", {}, IMAGENET, 7_978_856),
        ("densenet161", {}, IMAGENET, 28_681_000),
        ("densenet169", {}, IMAGENET, 14_149_480),
        ("densenet201", {}, IMAGENET, 20_013_928),
        ("densenet264", {}, IMAGENET, 33_337_704),
        ("wrn-16-4", {}, CIFAR, 2_748_890),
        ("wrn-40-4", {}, CIFAR, 8_949_210),
        ("wrn-16-8", {}, CIFAR, 10_961_370),
        ("wrn-28-10", {}, CIFAR, 36_479_194),
    ],
)
def test_parameter_counts_are_the_published_ones(name, options, data, count):
    params = variable_shapes(architecture(name, **options), *data)["params"]
    assert sum(variable.size for variable in jax.tree.leaves(params)) == count


@pytest.mark.parametrize(
    ("design", "shape"),
    [
        (architecture("densenet121"), (33, 47, 3)),
        (architecture(blocks=(2, 1), compression=0.7, pooling="flatten", kernel_size=5), (187, 12)),
        (architecture("densenet-bc", depth=10, head_units=(7, 5)), (4, 5, 6, 1)),
        (architecture("wrn-16-1", pooling="flatten"), (9, 7, 3)),
        (architecture("wrn-10-2"), (13, 2)),
    ],
    ids=str,
)
def test_the_outline_has_the_networks_own_variables(design, shape):
    network = build_network(design, 4, "standard")
    traced = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, *shape), np.float32))
    assert jax.tree.map(np.shape, traced) == jax.tree.map(
        np.shape, variable_shapes(design, shape, 4)
    )


def test_the_wide_resnet_presets():
    assert architecture("wrn-cifar10") == architecture("WRN-28-10", dropout=0.3)
    assert architecture("wrn-svhn") == architecture("wrn-16-8", dropout=0.4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("densenet", {"depth": 41}, "use 40 or 43"),
        ("densenet", {"depth": 4}, "use 7$"),
        ("densenet-bc", {"depth": 43}, "use 40 or 46"),
        ("wrn-30-2", {}, "use 28 or 34"),
        ("wrn-28-0", {}, "width must be a whole number above 0"),
        ("wrn-28-10", {"growth_rate": 12}, "has no growth rate"),
        ("densenet122", {}, "unknown model 'densenet122'.*densenet121"),
        ("densenet", {"depth": 3004}, "past the limit"),
        ("densenet", {"depth": 40, "blocks": (1, 2)}, "not both"),
        ("densenet", {"blocks": (1, 0)}, "blocks must be"),
        ("densenet", {"kernel_size": 4}, "must be odd"),
        ("densenet", {"dropout": 1.0}, "below 1"),
        ("densenet", {"compression": 0.0}, "compression must be above 0"),
        ("densenet", {"pooling": "sum"}, "choose from avg, max, flatten"),
    ],
)
def test_an_impossible_model_is_refused_with_the_mend(name, options, message):
    with pytest.raises(UserError, match=message):
        architecture(name, **options)


@pytest.mark.parametrize(("stem", "smallest"), [("small", 8), ("imagenet", 29)])
def test_the_smallest_input_works_and_a_smaller_one_is_refused(stem, smallest):
    design = architecture(blocks=(1, 1, 1, 1), stem=stem, pooling="flatten")
    kernel = variable_shapes(design, (smallest, smallest, 1), 2)["params"]["head_output"]["kernel"]
    assert kernel.shape == (16 + 4 * 12, 2)
    with pytest.raises(UserError, match=f"at least {smallest} on every side"):
        variable_shapes(design, (smallest, smallest - 1, 1), 2)


def from_numpy(design, shape, outputs, scheme):
    return initial_variables(design, shape, outputs, scheme, seed=0)


def from_flax(design, shape, outputs, scheme):
    network = build_network(design, outputs).clone(init_scheme=scheme)
    return jax.jit(network.init)(jax.random.key(0), np.zeros((1, *shape), np.float32))


@pytest.mark.parametrize("initialize", [from_numpy, from_flax])
@pytest.mark.parametrize(
    ("scheme", "convolution", "dense", "scale"),
    [
        ("fan-in", stats.norm(0, math.sqrt(2 / (9 * 300))), stats.norm(0, 1 / 20), None),
        ("fan-out", stats.norm(0, math.sqrt(2 / (9 * 100))), stats.uniform(-1 / 20, 2 / 20), None),
        ("wrn", stats.norm(0, math.sqrt(2 / (9 * 300))), stats.norm(0, 2**0.5 / 20), stats.uniform),
    ],
    ids=["fan-in", "fan-out", "wrn"],
)
def test_initial_weights_have_the_stated_distributions(
    initialize, scheme, convolution, dense, scale
):
    design = architecture(blocks=(1,), stem_channels=300, growth_rate=100)
    variables = jax.device_get(initialize(design, (2, 2, 1), 250, scheme))
    params, norm = variables["params"], variables["params"]["final_norm"]

    def follows(values, distribution):  # With so many values, a truncated normal fails.
        return stats.kstest(values.ravel(), distribution.cdf).pvalue > 1e-3

    assert follows(params["block1_layer1_conv"]["kernel"], convolution)
    assert follows(params["head_output"]["kernel"], dense)
    assert follows(norm["scale"], scale) if scale else (norm["scale"] == 1).all()
    assert not norm["shift"].any()
    assert not params["head_output"]["bias"].any()
    assert not variables["batch_stats"]["final_norm"]["mean"].any()
    assert (variables["batch_stats"]["final_norm"]["var"] == 1).all()


def test_a_wide_resnet_starts_from_its_own_scheme():
    assert build_network(architecture("wrn-10-1"), 10).init_scheme == "wrn"


def test_the_seed_decides_the_initial_weights():
    def stem(seed):
        variables = initial_variables(architecture(depth=7), *CIFAR, "fan-in", seed)
        return variables["params"]["stem_conv"]["kernel"]

    assert (stem(1) == stem(1)).all()
    assert (stem(1) != stem(2)).all()
