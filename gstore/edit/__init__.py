"""The machinery of a mutation: its transaction, what it stages, and the checks on every change."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
