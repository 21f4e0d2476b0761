"""The flat view: what a signature computes, with calls inlined in memory and pass-through nodes left out.

Start at `flatten.py`, which inlines the calls (`expand.py`), bypasses the pass-through nodes (`pass_through.py`) and
names the rest (`naming.py`). `state.py` makes the result readable like any graph. `layers.py` builds the table of
layers on it. Edits that store an inlined graph, such as freezing, change it through `wiring.py`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
