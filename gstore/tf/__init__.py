"""What is particular to TensorFlow: ops, ports, the function library, signatures and collections."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
