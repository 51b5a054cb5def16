"""Working on a GPU machine that has no network and allows only short jobs. See docs/gpu.md.

The package itself is imported only after the carried wheels have been unpacked, because the
machine may lack some of its dependencies.
"""

from pathlib import Path

ROOT = Path(__file__).parents[2]
MIB = 1 << 20


class SetupError(Exception):
    """Something is missing or wrong that the user must put right. The message says how."""
