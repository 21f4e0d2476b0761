"""A model's variables: which there are, what they are called, and under which keys the checkpoint holds them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
