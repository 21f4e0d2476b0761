"""One open mutation: what it stages, how each change is validated, and how it is committed.

Start at `commit.py`, which opens and ends a mutation, and then read `workspace.py`, through which every change passes.
`verbs/` declares edits, `transforms/` holds the larger ones, and `review/` has the checks at commit.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
