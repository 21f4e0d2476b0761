"""Computing ahead of time what does not depend on a model's inputs.

The two verbs are in `constants.py` and `batch_norms.py`. Start at `constants.py`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
