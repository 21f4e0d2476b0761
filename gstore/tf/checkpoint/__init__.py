"""TensorFlow's checkpoints, which it also calls tensor bundles: an index, and data shards that hold the tensors.

Start at `tensors.py`, which reads and changes tensors by key. `layout.py` says how a graph stores its checkpoint.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
