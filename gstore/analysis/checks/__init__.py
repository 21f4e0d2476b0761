"""Everything that would stop TensorFlow from loading or running a model, found without TensorFlow."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
