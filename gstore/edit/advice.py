"""Advice that many refusals share."""

from gstore.core.errors import Advice

FREEZE_FIRST = Advice("freeze the model first", "run `gstore freeze` on the model first")
