"""The table of data sets that are known by name. A new one adds its reader to `NAMED`."""

from collections.abc import Callable
from pathlib import Path

from densenet_jax.data.examples import RawDataset
from densenet_jax.data.named.cifar import CIFAR10, CIFAR100
from densenet_jax.data.named.digits import read_digits
from densenet_jax.data.named.mnist import FASHION_MNIST, MNIST
from densenet_jax.data.named.svhn import read_svhn

# Each reader takes the data folder, and returns the examples in their official order.
NAMED: dict[str, Callable[[Path], RawDataset]] = {
    "cifar10": CIFAR10,
    "cifar100": CIFAR100,
    "svhn": read_svhn,
    "mnist": MNIST,
    "fashion-mnist": FASHION_MNIST,
    "digits": read_digits,
}
