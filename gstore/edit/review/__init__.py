"""The checks that a mutation passes before it is committed. Start at `before_commit.py`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
