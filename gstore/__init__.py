"""A SQL-backed, versioned store for TensorFlow graphs.

The public interface is what `__init__.pyi` lists. Every module but `gstore.proto` is private.
"""

from importlib import import_module

import lazy_loader

_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("gstore-graphs")
    return _public_name(name)
