"""Whole recipes against PyTorch's own optimiser and scheduler."""

import jax
import numpy as np
import pytest

import densenet_jax as dn
from densenet_jax.training.optimizers import optimizer
from densenet_jax.training.state import Flat
from tests.oracles.comparing import count_devices

torch = pytest.importorskip("torch")
torch_models = pytest.importorskip("benchmarks.torch_models")

STEPS = 10


class Start(dn.Observer):
    def planned(self, plan):
        self.variables = plan.start.variables


@pytest.mark.parametrize(
    ("design", "recipe", "decay", "drops", "factor"),
    [
        (dn.architecture("wrn-10-1"), "wrn", 5e-4, [3, 6, 8], 0.2),
        (dn.architecture("densenet-bc", depth=10, growth_rate=4), "paper", 1e-4, [5, 7], 0.1),
    ],
    ids=["wrn", "paper"],
)
def test_ten_steps_across_the_rate_drops(design, recipe, decay, drops, factor):
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(12, 8, 8, 3), dtype=np.uint8), np.arange(12) % 3
    start = Start()  # The data is one batch, so its order does not matter.
    run = dn.fit(
        design, (x, y), recipe=recipe, epochs=STEPS, devices=count_devices(), observer=start
    )

    module = torch_models.build(design, x.shape[1:], 3).double()
    torch_models.load_variables(module, start.variables)
    sgd = torch.optim.SGD(module.parameters(), 0.1, 0.9, weight_decay=decay, nesterov=True)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(sgd, drops, factor)
    inputs = torch.from_numpy((x - x.mean((0, 1, 2))) / x.std((0, 1, 2))).movedim(-1, 1)
    expected = []
    for _ in range(STEPS):
        sgd.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(inputs), torch.from_numpy(y))
        loss.backward()
        sgd.step()
        scheduler.step()
        squares = sum(each.square().sum().item() for each in module.parameters())
        expected.append([loss.item(), decay / 2 * squares])

    np.testing.assert_allclose(run.history.errors, expected, rtol=1e-4)
    jax.tree.map(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4),
        run.model.variables,
        torch_models.read_variables(module),
    )


def test_muon_is_pytorchs_on_the_convolutions_and_adamw_elsewhere():
    shapes = {"conv": (3, 3, 5, 4), "tall": (1, 1, 3, 8), "dense": (6, 3), "scale": (7,)}
    layout = Flat.of({"layer": {name: np.zeros(shape) for name, shape in shapes.items()}})
    start, *gradients = np.random.default_rng(0).standard_normal((5, 229), np.float32)

    def matrices(vector):
        layer = layout.split(np.asarray(vector))["layer"]
        return [torch.tensor(layer[name].reshape(-1, shapes[name][-1]).T) for name in shapes]

    rule, ours, theirs = optimizer("muon", layout, 0.01, 0.5), start, matrices(start)
    state, update = rule.init(start), jax.jit(rule.update)
    peers = (
        torch.optim.Muon(theirs[:2], 0.01, 0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[2:], 0.01, weight_decay=0.5),
    )
    for gradient in gradients:
        change, state = update(gradient, state, ours)
        ours = ours + change
        for weights, part in zip(theirs, matrices(gradient), strict=True):
            weights.grad = part
        for peer in peers:
            peer.step()

    limits = 0.02, 0.02, 1e-4, 1e-4  # PyTorch orthogonalises in bfloat16.
    for our, their, first, limit in zip(
        matrices(ours), theirs, matrices(start), limits, strict=True
    ):
        assert (our - their).norm() < limit * (their - first).norm()
