"""Edits to signatures that reach both loaders: a session, and `tf.saved_model.load`.

Start at `opened.py`, through which every change to a signature's inputs or outputs goes.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
