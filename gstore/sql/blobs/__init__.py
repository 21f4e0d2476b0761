"""Attribute sets and blobs, which all graphs share by content. Start at `blob_reads.py`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
