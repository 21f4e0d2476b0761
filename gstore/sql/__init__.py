"""Tables, connections, locks, reads and writes. Outside this package, only the migrations hold SQL."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
