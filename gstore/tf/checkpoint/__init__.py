"""TensorFlow's checkpoints, which it also calls tensor bundles: an index, and data shards that hold the tensors.

`tensors.py` is the way in.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
