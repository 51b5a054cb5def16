#!/usr/bin/env python3
"""Train and test a DenseNet: the Lasagne recipe's entry point, and `densenet-jax train`."""

import sys

if __name__ == "__main__":
    # This script also runs where no installer has checked Python and the libraries.
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"error: {sys.executable} is too old: use Python 3.11 or later")
    try:
        from densenet_jax.cli.main import main
    except ModuleNotFoundError as error:
        remedy = "activate the environment that densenet-jax is installed in"
        sys.stderr.write(f"error: {sys.executable} lacks {error.name}: {remedy}\n")
        sys.exit(2)

    sys.argv.insert(1, "train")
    sys.exit(main())
