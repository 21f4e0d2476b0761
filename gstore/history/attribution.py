"""Recording whose work a merge brought in. It is kept in the merge's edit, since the other graph may be dropped.

The edit's "credits" key lists the merged changes, each with the fields that it set, by storage name and node id. The
first change lists no fields, and stands for all the others. A change without an author was made by the merge itself.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from gstore.core.fields import NodeField
from gstore.core.values import Revision


class Attribution(NamedTuple):
    """The revision in which a merged change was first made, with its author and message."""

    source: str  # GRAPH@REV
    author: str
    message: str


class AttributedField(NamedTuple):
    """One field of one node, named so that renames do not affect it."""

    storage_name: str
    id: int
    field: NodeField


def as_json(attributions: Mapping[AttributedField, Attribution | None]) -> list[dict[str, Any]]:
    """Return the value of a merge's "credits" key. The most common attribution comes first, as the default."""
    fields: dict[Attribution | None, dict[str, dict[str, list[str]]]] = defaultdict(dict)
    for (storage_name, node, field), attribution in attributions.items():
        fields[attribution].setdefault(storage_name, {}).setdefault(str(node), []).append(str(field))
    listed: list[dict[str, Any]] = []
    for attribution, _ in Counter(attributions.values()).most_common():
        described: dict[str, Any] = attribution._asdict() if attribution else {}
        is_default = not listed
        if not is_default:
            described["fields"] = fields[attribution]
        listed.append(described)
    return listed


class Attributions:
    """The attributions that one entry of the log records. Only a merge has any."""

    def __init__(self, entry: Revision) -> None:
        self._listed = entry.edits[0].get("credits", []) if entry.merged else []

    def of(self, wanted: AttributedField) -> Attribution | None:
        """Return the attribution of a field, or None unless the entry is a merge that brought the field in."""
        for change in reversed(self._listed):
            is_default = "fields" not in change
            fields_by_node = {} if is_default else change["fields"].get(wanted.storage_name, {})
            if is_default or str(wanted.field) in fields_by_node.get(str(wanted.id), ()):
                if "author" not in change:
                    return None
                return Attribution(change["source"], change["author"], change["message"])
        return None
