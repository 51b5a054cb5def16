#!/usr/bin/env python3
"""Train and test a DenseNet: the Lasagne recipe's entry point, and `densenet-jax train`."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (No installer has checked it.)
        sys.exit(f"error: {sys.executable} is too old: use Python 3.11 or later")

    from densenet_jax.cli.main import main

    sys.argv.insert(1, "train")
    sys.exit(main())
