"""Compile the training step without running it: python -m benchmarks.programs memory|h100

`memory` lists the scratch memory of ever larger networks on this machine's devices. `h100` counts
the kernels of a step on an H100, and needs jax[cuda13] 0.11.2 or later, but no GPU.
"""

import argparse
import os
import re
from collections import Counter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from benchmarks.cases import CIFAR, CLASSES
from densenet_jax.architectures import Architecture, architecture
from densenet_jax.data.dataset import Augmentation
from densenet_jax.networks import build_network
from densenet_jax.nn.computing import Formulation
from densenet_jax.nn.losses import LOSSES
from densenet_jax.nn.outline import outline
from densenet_jax.nn.variables import variable_shapes
from densenet_jax.runtime.devices import AXIS, BY_EXAMPLE, EVERYWHERE, local_mesh, on_cpu
from densenet_jax.runtime.memory import training_memory
from densenet_jax.training.recipes import LASAGNE
from densenet_jax.training.state import Packing
from densenet_jax.training.step import Batch, Constants, Learner, steps_program

BATCH = 64
STEPS = 8
MODELS = (
    architecture(depth=40),
    architecture(depth=100),
    architecture("densenet-bc", depth=100),
    architecture("densenet-bc", depth=250),
    architecture("densenet-bc", depth=190, growth_rate=40),
    architecture("wrn-16-8"),
    architecture("wrn-28-10"),
)
# The figures are from NVIDIA's data sheet, in the form that XLA reads.
H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_block_limit: 65536 registers_per_core_limit: 65536
}
"""


def trace_steps(
    design: Architecture,
    mesh: Mesh,
    platform: str,
    formulation: Formulation = "fast",
    shape: tuple[int, ...] = CIFAR,
    batch: int = BATCH,
) -> jax.stages.Traced:
    """Trace the program that trains a network by the original's recipe, without any data.

    Args:
        design: The network.
        mesh: The devices that share each batch.
        platform: What to arrange the work for: "cpu", "gpu" or "tpu".
        formulation: How the network is computed.
        shape: One example's [*spatial, channels].
        batch: The examples in a step, over all devices.

    Returns:
        The program, ready to be lowered and compiled.
    """
    variables = variable_shapes(design, shape, CLASSES)
    packing = Packing.of(variables, freeze_body=False)
    network = build_network(design, CLASSES, formulation).clone(platform=platform)
    augmentation = Augmentation(flip=True, shift=4)
    learner = Learner(
        network, LOSSES["classification"], LASAGNE.optimizer, augmentation, packing, batch
    )

    def describe(shape: tuple[int, ...], dtype: Any = np.float32, spec: Any = EVERYWHERE) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))

    state = jax.eval_shape(packing.state, variables, learner.slot_shapes())
    state = jax.tree.map(lambda each: describe(each.shape), state)
    places = (STEPS, batch + -batch % mesh.size)
    batches = Batch(
        describe((*places, *shape), np.uint8, BY_EXAMPLE),
        describe(places, np.int32, BY_EXAMPLE),
        describe(places, np.uint32, BY_EXAMPLE),
        describe((STEPS, 2), np.uint32),
        describe((STEPS,)),
    )
    constants, count = Constants(describe((2, shape[-1])), describe(())), describe((), np.int32)
    stride = 1 if platform == "cpu" else STEPS
    program = steps_program(mesh, learner.network.has_ragged_products)
    traced: jax.stages.Traced = program.trace(
        learner, mesh, stride, state, constants, batches, count
    )
    return traced


def measure_program(compiled: jax.stages.Compiled) -> tuple[int, int]:
    """Read XLA's own analysis of a program's memory on one device.

    Args:
        compiled: The program.

    Returns:
        The bytes of its scratch memory, and those of its arguments.
    """
    analysis: Any = compiled.memory_analysis()
    return analysis.temp_size_in_bytes, analysis.argument_size_in_bytes


def print_memory() -> None:
    """Print a Markdown table of XLA's figures and our estimate, over all devices, in MB."""
    mesh = local_mesh(BATCH)
    print(f"| Model, batch {BATCH} | Scratch | With weights and optimiser | Our estimate |")
    print("|---|---|---|---|")
    for design in MODELS:
        compiled = trace_steps(design, mesh, jax.default_backend()).lower().compile()
        scratch, arguments = measure_program(compiled)
        stages, share = outline(design, CIFAR, CLASSES), -(-BATCH // mesh.size)
        estimate = training_memory(design, stages, share, for_cpu=on_cpu(mesh))
        cells = (f"{mesh.size * n / 1e6:,.0f}" for n in (scratch, scratch + arguments, estimate))
        print(f"| {design} | {' | '.join(cells)} |", flush=True)


def print_kernels(formulation: Formulation) -> None:
    """Print how many kernels one step of L=40 launches on an H100, and its scratch memory.

    Args:
        formulation: How the network is computed.
    """
    from jax.experimental import topologies

    h100 = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    traced = trace_steps(architecture(), Mesh(h100.devices, (AXIS,)), "gpu", formulation)
    compiled = traced.lower().compile()
    # The step is the largest computation: the body of the inner loop.
    launches = r" (fusion|custom-call|copy|while)\("
    parts = str(compiled.as_text()).split("\n\n")
    counts = (Counter(re.findall(launches, part)) for part in parts)
    step = max(counts, key=Counter.total)
    scratch, _ = measure_program(compiled)
    print(f"{formulation}: {step.total()} kernels {dict(step)}, scratch {scratch / 1e6:,.0f} MB")


def main() -> None:
    """Print the table that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("memory", "h100"))
    if parser.parse_args().what == "memory":
        print_memory()
        return
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    print_kernels("fast")
    print_kernels("standard")


if __name__ == "__main__":
    main()
