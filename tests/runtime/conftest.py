from tests.training.fixtures import data, single_steps, stopped, unbroken

__all__ = ["data", "single_steps", "stopped", "unbroken"]
