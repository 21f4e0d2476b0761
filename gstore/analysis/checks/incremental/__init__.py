"""The incremental check: the findings that a change adds, at the cost of what it touches.

Start at `check_change.py`. Each other module bounds where one kind of finding can have appeared, so that the functions
of the whole check need to run only there.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
