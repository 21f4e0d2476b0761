"""What TensorFlow's messages mean: ops, ports, the function library, signatures, collections and variables.

Start at `state.py`. Its `State` joins a graph's reader with the helpers of the other modules, and is what the packages
above pass around. Nothing here changes a graph. A function named `with_...` or `without_...` mostly returns part
writes, which an edit then applies.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
