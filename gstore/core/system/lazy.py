"""Other people's modules, imported on first use, since NumPy and SQLAlchemy take longer to import than a lookup takes.

Only the modules that a lookup runs need this. gstore's own modules are deferred through each package's `__init__.pyi`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any


class LazyModule:
    """A proxy that imports a module when one of its attributes is first used.

    Unlike `importlib.util.LazyLoader`, it is safe for threads on every Python that gstore supports.
    """

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(import_module(self.__name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import decimal
    import hashlib

    import google_crc32c
    import numpy as np
    import numpy.typing as npt
else:
    decimal = LazyModule("decimal")
    google_crc32c = LazyModule("google_crc32c")
    hashlib = LazyModule("hashlib")
    np = LazyModule("numpy")
    npt = LazyModule("numpy.typing")

__all__ = ["LazyModule", "decimal", "google_crc32c", "hashlib", "np", "npt"]
