"""The edits of a mutation as they were asked for, which become the revision's entry in the log."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from google.protobuf import json_format

from gstore import formats, proto
from gstore.core import attr_sets, wire
from gstore.core.attr_sets import Large, Stored
from gstore.core.rows import MAIN
from gstore.core.values import Forward
from gstore.edit.overlay import Overlay
from gstore.tf.state import ValueRead

Edit = dict[str, Any]  # an edit's JSON form

_APPLY: Edit = {"do": "apply"}


@dataclass(frozen=True)
class LoggedAttr:
    """An attribute's value in a logged edit, which is converted to JSON only at the commit."""

    value: Stored


@dataclass(frozen=True)
class LoggedTensor:
    """A variable's large value in a logged edit, as the digest of the part that holds it."""

    digest: str


def logged_attr(value: Stored) -> dict[str, Any] | LoggedAttr:
    """Return an attribute's value in the form that the log takes. That of a small one is shared."""
    return LoggedAttr(value) if isinstance(value, Large) else _small_attr_json(value)


class EditLog:
    """The edits of one mutation. An edit is `staged` until it is applied, and only applied edits are written.

    The variables and constants that the user has read are listed in the next edit, under the key "read".
    """

    def __init__(self) -> None:
        self.staged: list[Edit] = []
        self.stored_blobs: set[str] = set()  # the digests of blobs that the graph is known to hold already
        self._applied: list[Edit] = []
        self._reads: dict[int, dict[ValueRead, None]] = {}  # by the position of the next edit, which only grows

    def note_read(self, value: ValueRead) -> None:
        """Note that the user has read a value, from which later edits may be computed."""
        self._reads.setdefault(len(self._applied) + len(self.staged), {})[value] = None

    def _keep_reads(self) -> None:
        """Pass the reads of edits that have been taken out of the log on to the next edit."""
        end = len(self._applied) + len(self.staged)
        while self._reads and next(reversed(self._reads)) > end:
            _, latest = self._reads.popitem()
            before = next(reversed(self._reads), 0)
            self._reads.setdefault(max(before, end), {}).update(latest)

    def clear(self) -> None:
        """Forget all edits."""
        self.staged = []
        self._applied = []

    def discard_staged(self) -> None:
        """Forget the staged edits."""
        self.staged.clear()
        self._keep_reads()

    def apply_staged(self, *, explicit: bool) -> None:
        """Move the staged edits to the applied ones. With `explicit`, also log an "apply" after them."""
        self._applied += self.staged
        self.staged = []
        if explicit:
            self._applied.append(_APPLY)

    def add_applied(self, edit: Edit) -> None:
        """Log an edit that applies what is staged and then itself, and drop a redundant "apply" just before it."""
        if self._applied and self._applied[-1] == _APPLY:
            self._applied.pop()
            self._keep_reads()
        self._applied.append(edit)

    def checkpoint(self) -> list[Edit]:
        """Return a copy of the applied edits, for `roll_back`."""
        return list(self._applied)

    def roll_back(self, checkpoint: list[Edit]) -> None:
        """Forget the edits that were applied after a checkpoint."""
        self._applied = checkpoint
        self._keep_reads()

    def to_json(self, overlay: Overlay) -> str:
        """Return the applied edits as JSON. A large value is named by its digest if the store keeps that blob."""
        kept = self.stored_blobs | _new_blobs_in_use(overlay)

        def encode(item: Forward | LoggedAttr | LoggedTensor) -> dict[str, Any]:
            """Return the JSON form of a value that the `json` module cannot write itself."""
            if isinstance(item, LoggedTensor):
                return {"blob": item.digest} if item.digest in kept else _packed_json(overlay.blob(item.digest))
            if isinstance(item, Forward):
                return {"forward": item.name, "dtype": int(item.dtype)}
            if not isinstance(item.value, Large):
                return _small_attr_json(item.value)
            if item.value.digest in kept:
                return {"blob": item.value.digest}
            return _attr_json(overlay.blob(item.value.digest))

        edits = list(self._applied)
        for position, reads in self._reads.items():
            if position < len(edits):
                edits[position] = _with_reads(edits[position], reads)
        return json.dumps(edits, default=encode, separators=(",", ":"), check_circular=False)


def _with_reads(edit: Edit, reads: Iterable[ValueRead]) -> Edit:
    """Return an edit with the values that were read before it. The one that it replaces goes without saying."""
    replaced = None
    if edit["do"] == "set_variable":
        replaced = ValueRead(edit["name"])
    elif edit["do"] == "set_attr" and edit["key"] == "value":
        replaced = ValueRead(edit["node"], edit.get("function", MAIN))
    listed = [
        {"variable": name} if function is None else {"node": name, "function": function}
        for name, function in reads
        if (name, function) != replaced
    ]
    return edit | {"read": listed} if listed else edit


def values_read_by(edit: Edit) -> list[ValueRead]:
    """Return the values that were read just before a logged edit."""
    found = []
    for each in edit.get("read", ()):
        if "variable" in each:
            found.append(ValueRead(str(each["variable"])))
        else:
            found.append(ValueRead(str(each.get("node")), str(each.get("function", MAIN))))
    return found


def _new_blobs_in_use(overlay: Overlay) -> set[str]:
    """Return the digests that the changed nodes and the parts refer to, or none if there are no new blobs."""
    if not overlay.blobs:
        return set()
    rows = [row for changes in overlay.delta.bodies.values() for row in changes.nodes.opened()]
    in_nodes = {value.digest for row in rows for value in attr_sets.large_values(row.attrs)}
    return in_nodes.union(overlay.parts().values())


def _packed_json(part: bytes) -> dict[str, Any]:
    """Return the JSON form of a variable's value whose blob the store does not keep."""
    return {"packed": base64.b64encode(part).decode()}


def _attr_json(data: bytes) -> dict[str, Any]:
    """Return a serialized AttrValue in protobuf's JSON if that loses nothing, and otherwise as base64."""
    try:
        described = json_format.MessageToDict(proto.AttrValue.FromString(data))
        if wire.canonical(formats.text.from_json(described, proto.AttrValue())) == data:
            return described
    except (json_format.Error, TypeError, ValueError):
        pass
    return {"bytes": base64.b64encode(data).decode()}


_small_attr_json = lru_cache(maxsize=1024)(_attr_json)
