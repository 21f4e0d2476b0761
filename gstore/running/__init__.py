"""Running models in TensorFlow, and comparing what they give. Only the child process in `worker.py` imports TensorFlow.

Start at `model.py`. It cuts a `program` out of a graph, has `trust` vet it, and runs it in the `child` process, on
inputs from `feeds` or `made_up`. `comparison` compares two models, `first_difference` finds where they part, and
`bisect` searches a history.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
