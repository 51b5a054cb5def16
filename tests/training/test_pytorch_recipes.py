"""Whole recipes against PyTorch's own optimiser and scheduler."""

import jax
import numpy as np
import pytest

import densenet_jax as dn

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
    run = dn.fit(design, (x, y), recipe=recipe, epochs=STEPS, devices=2, observer=start)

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
