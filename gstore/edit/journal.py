"""The edits of a mutation as they were asked for, which become the revision's entry in the log."""

import base64
import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from google.protobuf import json_format

from gstore import proto
from gstore.core import attr_sets, wire
from gstore.core.attr_sets import Large, Stored
from gstore.edit.overlay import Overlay
from gstore.formats.text import from_json
from gstore.values import Forward


@dataclass(frozen=True)
class LoggedAttr:
    """An attribute's value, which is put into JSON only at the commit."""

    value: Stored


class Journal:
    def __init__(self) -> None:
        self.applied: list[dict[str, Any]] = []
        self.staged: list[dict[str, Any]] = []
        self.stored_blobs: set[str] = set()  # that the graph was seen to hold already

    def to_json(self, graph: Overlay) -> str:
        """A large value is named by its blob's digest, unless a later edit replaced it and no blob is kept."""
        rows = (row for body in graph.delta.bodies.values() for row in body.nodes.opened()) if graph.blobs else ()
        kept = self.stored_blobs | {value.digest for row in rows for value in attr_sets.large_values(row.attrs)}

        def encode(item: object) -> Any:
            if isinstance(item, Forward):
                return {"forward": item.name, "dtype": int(item.dtype)}
            assert isinstance(item, LoggedAttr)
            if isinstance(item.value, Large):
                return (
                    {"blob": item.value.digest}
                    if item.value.digest in kept
                    else _attr_json(graph.blob(item.value.digest))
                )
            return _small_attr_json(item.value)

        return json.dumps(self.applied, default=encode, separators=(",", ":"))


def _attr_json(data: bytes) -> dict[str, Any]:
    """Protobuf's JSON where that loses nothing, and else the bytes."""
    try:
        described = json_format.MessageToDict(proto.AttrValue.FromString(data))
        if wire.canonical(from_json(described, proto.AttrValue())) == data:
            return described
    except (json_format.Error, TypeError, ValueError):
        pass
    return {"bytes": base64.b64encode(data).decode()}


_small_attr_json = lru_cache(maxsize=1024)(_attr_json)
