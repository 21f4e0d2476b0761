"""Zip and tar archives.

`members.py` reads either kind as a series of members, `unpack.py` writes those to a folder within the limits, and
`contents.py` finds the model there. `pack.py` writes an archive.
"""
