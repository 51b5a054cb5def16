"""Say where a library computes: python -m benchmarks.offline.probe jax|torch [--rehearse]

It runs one convolution, so that a broken cuDNN shows now and not minutes into a job. Both
libraries fall back to the CPU by themselves, which is an error here unless this is a rehearsal.
"""

import sys
from typing import NamedTuple


class Finding(NamedTuple):
    version: str
    device: str
    on_gpu: bool


def probe_jax() -> Finding:
    """Import what training needs, and convolve on JAX's default device."""
    import jax

    from densenet_jax import fit  # noqa: F401 (This fails if a dependency is missing.)

    x = jax.numpy.ones((2, 8, 8, 8))
    (device,) = jax.lax.conv(x, x, (1, 1), "SAME").block_until_ready().devices()
    return Finding(jax.__version__, device.device_kind, device.platform == "gpu")


def probe_torch() -> Finding:
    """Convolve on PyTorch's GPU, if it has one."""
    import torch

    gpu = torch.cuda.is_available()
    x = torch.ones(2, 8, 8, 8, device="cuda" if gpu else "cpu")
    torch.nn.functional.conv2d(x, x).cpu()
    return Finding(torch.__version__, torch.cuda.get_device_name() if gpu else "cpu", gpu)


def main() -> None:
    library, *flags = sys.argv[1:]
    try:
        found = {"jax": probe_jax, "torch": probe_torch}[library]()
    except ModuleNotFoundError as error:
        sys.exit(f"{error.name} is missing: name its package in `pack --wheels`, and carry base/")
    python = sys.version.split()[0]
    print(f"{library} {found.version} on {found.device}, Python {python}", flush=True)
    if not found.on_gpu and "--rehearse" not in flags:
        sys.exit(f"{library} fell back to the CPU. Only a job with --rehearse may run there.")


if __name__ == "__main__":
    main()
