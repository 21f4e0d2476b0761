"""The verbs that do a whole job, such as rename, prune, freeze and splice.

Each takes an `EditContext`, and changes the graph through its `DeltaBuilder`s. A small verb has one file, and a large
one a folder. Start at `rename.py`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
