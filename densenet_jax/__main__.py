"""`python -m densenet_jax` is the `densenet-jax` command."""

from densenet_jax.cli.main import main

raise SystemExit(main())
