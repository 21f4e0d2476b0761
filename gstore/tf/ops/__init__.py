"""The definitions of TensorFlow's ops: their inputs, outputs and attributes. Start at `registry.py`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
