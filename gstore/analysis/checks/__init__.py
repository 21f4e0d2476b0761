"""Finding, without TensorFlow, what would stop it from loading or running a model, and what breaks a graph's rules.

Start at `check` in `graph.py`, which gathers the findings about nodes, shapes, signatures and variables. For rules,
start at `rules.py`. `gate.py` joins the two for `View.check`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
