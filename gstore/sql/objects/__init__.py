"""Keeping the chunks of tensors outside the database, in a bucket or a folder. Start at `object_store.py`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
