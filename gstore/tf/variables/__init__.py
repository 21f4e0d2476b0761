"""A model's variables: which there are, what they are called, and under which keys the checkpoint holds them.

Start at `lookup.py`, which finds a variable by name, key or handle. `discovery.py` works out the list.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
