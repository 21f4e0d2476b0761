"""Reading graph files into bodies and parts, and writing those back as files.

For loading, start at `read.py`, which turns any source into the `Model` of `model.py`. For writing, start at
`export.py`, which has `assemble.py` serialise the graph and `targets.py` put the bytes in place. `kinds.py` names the
formats.

A URL or an archive is read from a temporary copy, and written from one. `downloads.py` and `uploads.py` do that for
URLs, and `archives/` for archives.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
