#!/usr/bin/env python3
"""Train and test a DenseNet: the Lasagne recipe's entry point, and `densenet-jax train`."""

import sys

from densenet_jax.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
