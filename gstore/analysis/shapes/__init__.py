"""Shape inference: what is known of each tensor without running the graph.

Start at `shape_info.py`, which defines what is known of one tensor, and then `lookup.py`, which other packages ask.
`inference.py` makes a pass (`passes.py`) through each body, and a pass applies each op's rule. `rules/__init__.py`
tells how to add a rule. `cost.py` counts multiply-adds from the inferred shapes.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
