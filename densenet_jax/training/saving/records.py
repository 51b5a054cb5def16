"""What a history records about its run, beside the losses."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path, PurePath

import jax
import numpy as np
from jax.sharding import Mesh

from densenet_jax.nn.computing import product_type
from densenet_jax.runtime.devices import on_cpu
from densenet_jax.training.history import TRAINING_COLUMNS, History, validation_columns
from densenet_jax.training.plan import Plan
from densenet_jax.training.saving.identity import digest_split

TEST_DATA = "test data"


def begin_history(plan: Plan) -> History:
    """Start the history of a run.

    Args:
        plan: The run.

    Returns:
        A history with the run's settings and surroundings, and no epoch yet.
    """
    context = {
        # People share histories, so they name the data's file but not the folders above it.
        "dataset": PurePath(plan.dataset.name).name,
        "paper_set": plan.dataset.paper_set,
        "validates_on_test": plan.options.validate == "test",
        "hardware": describe_hardware(plan.mesh),
        "products": find_products(plan),
        "jax": jax.__version__,
    }
    with suppress(PackageNotFoundError):  # A checkout runs without being installed.
        context["densenet-jax"] = version("densenet-jax")
    columns, none = list_columns(plan), np.zeros(0)
    return History(np.zeros((0, len(columns))), columns, none, none, plan.settings, context)


def list_columns(plan: Plan) -> tuple[str, ...]:
    """Name what a run records in each epoch.

    Args:
        plan: The run.

    Returns:
        The columns of its history's `errors`.
    """
    validation = validation_columns(plan.dataset.task.headline) if plan.dataset.validation else ()
    return (*TRAINING_COLUMNS, *validation)


def digest_test_data(plan: Plan) -> dict[str, str]:
    """Digest the test data. Training does not read it, so only a finished run records it.

    Args:
        plan: The run.

    Returns:
        An entry to add to the plan's fingerprints, or none if there is no test data.
    """
    return {TEST_DATA: digest_split(plan.dataset.test)} if plan.dataset.test else {}


def find_products(plan: Plan) -> str:
    """Tell how precisely the run's devices really multiply.

    Args:
        plan: The run.

    Returns:
        "float32", "tf32" or "bfloat16".
    """
    return product_type(plan.options.precision, plan.mesh.devices.flat[0].platform)


def describe_hardware(mesh: Mesh) -> str:
    """Put devices in words.

    Args:
        mesh: The devices.

    Returns:
        Their number and their kind.
    """
    if not on_cpu(mesh):
        return f"{mesh.size} x {mesh.devices.flat[0].device_kind}"
    name = platform.machine()
    with suppress(OSError, IndexError):  # Only Linux names the processor.
        name = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    return f"{mesh.size} CPU device{'s' * (mesh.size > 1)} ({name})"
