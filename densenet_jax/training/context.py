"""Where and on what a run took place, for its history."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path, PurePath
from typing import Any

import jax
from jax.sharding import Mesh

from densenet_jax.runtime.devices import on_cpu
from densenet_jax.training.plan import Plan


def describe_context(plan: Plan) -> dict[str, Any]:
    context = {
        "dataset": PurePath(plan.dataset.name).name,  # Histories are shared; folders stay private.
        "validates_on_test": plan.options.validate == "test",
        "hardware": describe_hardware(plan.mesh),
        "jax": jax.__version__,
    }
    with suppress(PackageNotFoundError):  # A checkout runs without being installed.
        context["densenet-jax"] = version("densenet-jax")
    return context


def describe_hardware(mesh: Mesh) -> str:
    if not on_cpu(mesh):
        return f"{mesh.size} x {mesh.devices.flat[0].device_kind}"
    name = platform.machine()
    with suppress(OSError, IndexError):  # Only Linux names the processor.
        name = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    return f"{mesh.size} CPU device{'s' * (mesh.size > 1)} ({name})"
