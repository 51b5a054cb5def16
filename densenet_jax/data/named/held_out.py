"""How many training examples the papers hold out to validate. Reports read this without JAX."""

LAST_HELD_OUT = {"cifar10": 5_000, "cifar100": 5_000}
SVHN_HELD_OUT = 6_000
