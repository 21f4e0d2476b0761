"""Pictures of a graph, as Graphviz's DOT.

Start at `dot.py`, which defines boxes, arrows and `Drawing`. `draw.py` and `layers.py` choose what `View.draw` shows,
and `outline.py` what `View.outline` shows.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
