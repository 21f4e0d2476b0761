"""Whose work a merge brought in. It is noted in the merge's edit, since the other graph may well be dropped.

"credits" lists the merged changes, each with the fields that it set, by function, node id and field. The first has no
list, and stands for all other fields. One without an author is the merge's own doing.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from gstore.core.fields import NodeField
from gstore.core.values import Revision


class Attribution(NamedTuple):
    source: str  # GRAPH@REV
    author: str
    message: str


class AttributedField(NamedTuple):
    storage_name: str
    id: int
    field: NodeField


def as_json(credits: Mapping[AttributedField, Attribution | None]) -> list[dict[str, Any]]:
    fields: dict[Attribution | None, dict[str, dict[str, list[str]]]] = defaultdict(dict)
    for (storage_name, node, field), credit in credits.items():
        fields[credit].setdefault(storage_name, {}).setdefault(str(node), []).append(str(field))
    listed: list[dict[str, Any]] = []
    for credit, _ in Counter(credits.values()).most_common():
        described: dict[str, Any] = credit._asdict() if credit else {}
        is_default = not listed
        if not is_default:
            described["fields"] = fields[credit]
        listed.append(described)
    return listed


class Attributions:
    """Those of one entry of the log."""

    def __init__(self, entry: Revision) -> None:
        self._listed = entry.edits[0].get("credits", []) if entry.merged else []

    def of(self, wanted: AttributedField) -> Attribution | None:
        """None unless the entry is a merge that brought this field in."""
        for each in reversed(self._listed):
            is_default = "fields" not in each
            if is_default or str(wanted.field) in each["fields"].get(wanted.storage_name, {}).get(str(wanted.id), ()):
                return Attribution(each["source"], each["author"], each["message"]) if "author" in each else None
        return None
