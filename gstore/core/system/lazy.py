"""Modules that are imported on first use, since NumPy and SQLAlchemy take far longer to import than a lookup takes.

Only what a lookup runs needs this. Such modules import the rest of gstore inside the functions that use it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any


class LazyModule:
    """Unlike `importlib.util.LazyLoader`, threads may share it on every Python that gstore supports."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(import_module(self.__name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import hashlib

    import google_crc32c
    import numpy as np
else:
    google_crc32c = LazyModule("google_crc32c")
    hashlib = LazyModule("hashlib")
    np = LazyModule("numpy")

__all__ = ["LazyModule", "google_crc32c", "hashlib", "np"]
