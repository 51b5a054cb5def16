"""The networks as plain Flax modules, with no mesh, no axis name and none of our training code."""

import jax
import numpy as np
import optax
import pytest

from densenet_jax import architecture, densenet
from densenet_jax.densenet_fast import DenseNet

DESIGN = architecture(blocks=(1, 1), growth_rate=4, dropout=0.1)
X = np.random.default_rng(0).standard_normal((6, 8, 8, 1), np.float32)
Y = np.arange(6) % 3


def test_a_users_own_loop_trains_variables_that_fit_either_formulation():
    network = DenseNet(DESIGN, outputs=3)
    start = jax.jit(network.init)(jax.random.key(0), X)

    @jax.jit
    def step(variables, key):
        def loss(params):
            logits, moved = network.apply(
                variables | {"params": params},
                X,
                train=True,
                rngs={"dropout": key},
                mutable="batch_stats",
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, Y).mean(), moved

        (value, moved), gradients = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        params = jax.tree.map(lambda w, g: w - 0.3 * g, variables["params"], gradients)
        return {"params": params, **moved}, value

    variables, losses = start, []
    for number in range(30):
        variables, loss = step(variables, jax.random.key(number))
        losses.append(loss)
    assert losses[-1] < 0.7 * losses[0]
    assert all(jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), start, variables)))
    standard = densenet.DenseNet(DESIGN, outputs=3)
    fast, plain = (jax.jit(each.apply)(variables, X) for each in (network, standard))
    np.testing.assert_allclose(fast, plain, atol=1e-5)


def test_nnx_wraps_the_module():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    network = DenseNet(architecture(blocks=(1,), dropout=0.1), outputs=3)
    model = nnx.jit(lambda: nnx.bridge.ToNNX(network, rngs=nnx.Rngs(0)).lazy_init(X))()

    def held():
        state = {"params": nnx.Param, "batch_stats": nnx.BatchStat}
        return {name: nnx.to_pure_dict(nnx.state(model, kind)) for name, kind in state.items()}

    before = held()
    nnx.jit(lambda model: model(X, train=True, mutable=["batch_stats"]))(model)
    after = held()
    for name, moments in after["batch_stats"].items():
        assert (moments["var"] != before["batch_stats"][name]["var"]).all()
    outputs = nnx.jit(lambda model: model(X))(model)
    np.testing.assert_allclose(outputs, jax.jit(network.apply)(after, X), atol=1e-6)
