"""Every kind of network against an independent PyTorch implementation with the same variables."""

import jax
import numpy as np
import pytest

from densenet_jax.architectures import architecture
from densenet_jax.networks import build_network
from tests.oracles.comparing import (
    OUTPUTS,
    apply_network,
    as_users_run,
    assert_close,
    make_variables,
)

torch = pytest.importorskip("torch")
torch_models = pytest.importorskip("benchmarks.torch_models")

FORMULATIONS = ["fast", "standard"]


def small_bc(**options):
    return architecture("densenet-bc", growth_rate=3, **{"blocks": (2, 1)} | options)


DENSENETS = {
    "densenet": (architecture("densenet", depth=7, growth_rate=4, epsilon=1e-2), (9, 8, 3)),
    "bc-1d": (small_bc(kernel_size=5, pooling="flatten", head_units=(7, 5)), (19, 12)),
    "bc-2d": (small_bc(stem="imagenet", pooling="max", compression=0.7), (21, 27, 1)),
    "bc-3d": (small_bc(head_units=(6,)), (4, 5, 6, 2)),
}
WIDE_RESNETS = {
    "wrn-16-1": (architecture("wrn-16-1"), (8, 7, 3)),
    "wrn-10-2-1d": (architecture("wrn-10-2", pooling="flatten"), (13, 2)),
}
SMALL = [
    *(
        pytest.param(*case, formulation, id=f"{name}-{formulation}")
        for name, case in DENSENETS.items()
        for formulation in FORMULATIONS
    ),
    *(pytest.param(*case, "standard", id=name) for name, case in WIDE_RESNETS.items()),
]


def twins(design, shape):
    """Variables, and the PyTorch module that holds them."""
    variables = make_variables(design, shape)
    module = torch_models.build(design, shape, OUTPUTS)
    torch_models.load_variables(module, variables)
    return variables, module


def examples(count, shape):
    # A seed that puts an activation within rounding of ReLU's kink would make gradients differ.
    x = np.random.default_rng(3).standard_normal((count, *shape), np.float32)
    return x, torch.from_numpy(x).movedim(-1, 1).contiguous()


@pytest.mark.parametrize(("design", "shape", "formulation"), SMALL)
def test_outputs_gradients_and_running_statistics(design, shape, formulation):
    variables, module = twins(design, shape)
    network = build_network(design, OUTPUTS, formulation)
    x, torch_x = examples(6, shape)
    direction = np.random.default_rng(2).standard_normal((len(x), OUTPUTS), np.float32)

    def loss(params):
        state = variables | {"params": params}
        trained, changed = network.apply(state, x, train=True, mutable="batch_stats")
        results = {"trained": trained, "evaluated": network.apply(state, x), **changed}
        return (trained * direction).sum(), results

    with as_users_run(network):
        gradients, results = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])

    evaluated = module.eval()(torch_x)
    trained = module.train()(torch_x)
    trained.backward(torch.from_numpy(direction))
    expected = {
        "evaluated": evaluated.detach().numpy(),
        "trained": trained.detach().numpy(),
        "batch_stats": torch_models.read_variables(module)["batch_stats"],
    }
    assert_close(results, expected)
    assert_close(gradients, torch_models.read_gradients(module))


@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_densenet121_outputs(formulation):
    design, shape = architecture("densenet121"), (29, 29, 3)
    variables, module = twins(design, shape)
    x, torch_x = examples(2, shape)
    outputs = apply_network(build_network(design, OUTPUTS, formulation), variables, x)
    assert_close(outputs, module.eval()(torch_x).detach().numpy())


def test_the_oracle_gives_back_the_variables_it_was_given():
    variables, module = twins(*DENSENETS["bc-1d"])
    jax.tree.map(np.testing.assert_array_equal, torch_models.read_variables(module), variables)
