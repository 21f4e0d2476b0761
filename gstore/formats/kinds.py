"""The names of the formats. This imports nothing heavy, since the command's help lists them."""

from collections.abc import Container
from enum import Enum
from typing import NamedTuple

from gstore.core import parts
from gstore.core.errors import FormatError, did_you_mean

GRAPH_DEF = "graphdef"
META_GRAPH_DEF = "metagraph"
SAVED_MODEL = "savedmodel"
KINDS = (GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL)  # each holds the one before it
TFJS = "tfjs"  # no message of its own: a GraphDef in JSON, with a signature and weights around it


class Form(Enum):
    """The encoding of a message: binary, text or JSON. Each value is the ending of a format's name."""

    BINARY = ""
    TEXT = "_text"
    JSON = "_json"


class Format(NamedTuple):
    """A kind of message and its encoding. Only the parser and the printer look at `form`; all else goes by `kind`."""

    kind: str
    form: Form

    @property
    def name(self) -> str:
        """The name by which users ask for the format, such as "graphdef_text"."""
        return TFJS if self.kind == TFJS else f"{self.kind}{self.form.value}"


TFJS_MODEL = Format(TFJS, Form.JSON)
_FORMATS = [Format(kind, form) for kind in KINDS for form in Form]
READ = {each.name: each for each in (*_FORMATS, TFJS_MODEL)}
WRITTEN = {each.name: each for each in _FORMATS if each.form is not Form.JSON}


def to_read(name: str) -> Format:
    """Return the format with this name. Raises unless gstore can read it."""
    if name not in READ:
        raise FormatError.of("bad_format", f"gstore does not read {name!r}{did_you_mean(name, READ)}")
    return READ[name]


def to_write(name: str) -> Format:
    """Return the format with this name. Raises unless gstore can write it."""
    if name not in WRITTEN:
        raise FormatError.of("bad_format", f"gstore does not write {name!r}{did_you_mean(name, WRITTEN)}")
    return WRITTEN[name]


def kind_holding(keys: Container[str]) -> str:
    """Return the smallest kind of message that can hold a graph whose parts have these keys."""
    if parts.SAVED_MODEL in keys:
        return SAVED_MODEL
    return META_GRAPH_DEF if parts.META_GRAPH in keys else GRAPH_DEF
