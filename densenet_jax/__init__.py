"""DenseNets and Wide ResNets on JAX. `__init__.pyi` lists the public names."""

import lazy_loader

# Each name is imported when it is first used, so that importing the package starts no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
