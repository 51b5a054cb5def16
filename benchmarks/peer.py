"""PyTorch's side of a race, with its data on the device and every usual speed-up."""

import time
from collections.abc import Callable
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any

import torch
from joblib import cpu_count
from torch import Tensor
from torch._dynamo import config as dynamo_config
from torch._inductor import config as inductor_config
from torch.nn import functional

from benchmarks import torch_models
from benchmarks.batches import climb_to_fastest, list_batches
from benchmarks.cases import CIFAR, CLASSES, Case
from benchmarks.turns import Device, Turnstile, keep_freed_memory
from densenet_jax.nn.computing import Precision

SHIFT = 4
STEPS_A_REPORT_ON_GPU = 32  # A GPU should not wait for the clock after every step.
TRIAL_SECONDS = 1.5  # How long each batch size is timed for.


class Peer:
    """A PyTorch network with its optimiser and its data, ready to do the work of `case`.

    Args:
        case: The work.
        setup: "eager", "channels-last", or "compiled", which is channels-last too.
    """

    def __init__(self, case: Case, setup: str) -> None:
        self.case, self.gpu = case, torch.cuda.is_available()
        self.device = torch.device("cuda" if self.gpu else "cpu")
        set_precision(case.precision)
        torch.backends.cudnn.benchmark = True
        torch.set_num_threads(cpu_count())  # We have as many devices.
        channels_last = setup != "eager" and len(case.shape) == 3
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        network: Any = torch_models.build(case.architecture, case.shape, CLASSES)
        network.to(self.device, memory_format=self.layout).train(case.work == "train")
        self.optimizer = torch.optim.SGD(
            network.parameters(), 0.1, momentum=0.9, nesterov=True, weight_decay=1e-4, fused=True
        )
        if setup == "compiled":
            # Freezing folds the norm layers and packs the kernels. As one of the `options` it
            # would come too late: Dynamo reads it first, and passes the weights as plain inputs.
            inductor_config.freezing = case.work == "predict"
            dynamo_config.recompile_limit = 64  # Each batch size gets a program of its own.
            network = torch.compile(network, dynamic=False, options={"triton.cudagraphs": self.gpu})
        self.network = network
        examples = case.examples if case.work == "predict" else 64 * case.batch
        self.x, self.y = (torch.from_numpy(a).to(self.device) for a in case.make_data(examples))

    def train(self, batch: int) -> int:
        """Take one step, or on a GPU several, and return the number of examples."""
        steps = STEPS_A_REPORT_ON_GPU if self.gpu else 1
        for chosen in torch.randint(len(self.x), (steps, batch), device=self.device):
            inputs = _standardize(self.x[chosen])
            inputs = _flip_and_shift(inputs) if self.case.shape == CIFAR else inputs
            self.optimizer.zero_grad()
            functional.cross_entropy(self._forward(inputs), self.y[chosen].long()).backward()
            self.optimizer.step()
        if self.gpu:
            torch.cuda.synchronize()
        return steps * batch

    def predict(self, batch: int, examples: int | None = None) -> int:
        """Predict on the first `examples`, or on all, and return their number."""
        with torch.no_grad():
            batches = self.x[:examples].split(batch)
            parts = [self._forward(_standardize(each)).softmax(1) for each in batches]
        return len(torch.cat(parts).cpu())

    def describe_device(self) -> Device:
        """Say where this peer computes."""
        return Device(self.gpu, torch.cuda.max_memory_allocated() if self.gpu else None)

    def _forward(self, x: Tensor) -> Tensor:
        narrow = self.case.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=narrow):
            logits: Tensor = self.network(x.movedim(-1, 1).contiguous(memory_format=self.layout))
        return logits.float()


def race(referee: Connection, case: Case, setup: str, batch: int) -> None:
    """Work in turns until the referee ends the process.

    Args:
        referee: The connection to the referee.
        case: The work.
        setup: One of `Peer`'s.
        batch: The batch size.
    """
    peer = Peer(case, setup)
    work = peer.train if case.work == "train" else peer.predict
    turnstile = Turnstile(referee, peer.describe_device)
    while True:
        turnstile(work(batch))


def find_best_batch(referee: Connection, case: Case, setup: str, start: int | None) -> None:
    """Find the batch size at which `setup` predicts fastest, and send it to the referee.

    Args:
        referee: The connection to the referee.
        case: The work, which is prediction.
        setup: One of `Peer`'s.
        start: The size from which to search, for a set-up that must compile each size that it
            tries. With None, every size is tried.
    """
    keep_freed_memory()
    peer, batches = Peer(case, setup), list_batches(case.examples)

    @cache
    def measure(batch: int) -> float:
        # A CPU's speed shows in one batch. A GPU needs a queue of them, as it has in the race.
        return _measure_speed(partial(peer.predict, batch, None if peer.gpu else batch))

    best = max(batches, key=measure) if start is None else climb_to_fastest(batches, start, measure)
    referee.send(best)


def set_precision(precision: Precision) -> None:
    """Let a GPU round float32 operands to TF32 exactly where our side does.

    PyTorch has one switch for matrix products, off by default, and one for cuDNN's convolutions,
    on by default.

    Args:
        precision: As our `--precision`. Only "float32" is exact.
    """
    torch.backends.cudnn.allow_tf32 = precision != "float32"
    torch.backends.cuda.matmul.allow_tf32 = precision != "float32"


def measure_matrix_speed(precision: Precision) -> float:
    """Time PyTorch's product of large matrices, as a yardstick. Its convolutions can be faster.

    Args:
        precision: That of the product on a GPU. On a CPU, the product is always float32.

    Returns:
        The best FLOP/s of a few products.
    """
    from torch.utils.benchmark import Timer

    set_precision(precision)
    gpu = torch.cuda.is_available()
    size = 8192 if gpu else 2048
    dtype = torch.bfloat16 if gpu and precision == "bfloat16" else torch.float32
    a = torch.rand(size, size, dtype=dtype, device="cuda" if gpu else "cpu")
    timer = Timer("a @ a", globals={"a": a}, num_threads=torch.get_num_threads())
    return float(2 * size**3 / min(timer.timeit(1).mean for _ in range(8)))


def _measure_speed(work: Callable[[], int]) -> float:
    """Return the examples a second of the fastest call, which a busy machine disturbs least."""
    work()  # This call compiles.
    speeds: list[float] = []
    end = time.monotonic() + TRIAL_SECONDS
    while len(speeds) < 2 or time.monotonic() < end:
        began = time.monotonic()
        speeds.append(work() / (time.monotonic() - began))
    return max(speeds)


def _standardize(x: Tensor) -> Tensor:
    return (x - 128.0) / 64


def _flip_and_shift(x: Tensor) -> Tensor:
    """Augment each picture of `x` [examples, height, width, channels] in its own way."""
    count, side, device = len(x), x.shape[1], x.device
    padded = functional.pad(x, (0, 0, SHIFT, SHIFT, SHIFT, SHIFT))
    corners = torch.randint(2 * SHIFT + 1, (2, count, 1), device=device)
    rows, columns = corners + torch.arange(side, device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    examples = torch.arange(count, device=device)
    return padded[examples[:, None, None], rows[:, :, None], columns[:, None, :]]
