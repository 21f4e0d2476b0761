"""Recording whose work a merge, cherry-pick or rebase brought in. It is in the edit, as a graph may be dropped.

The edit's "credits" key lists the revisions in which the work was first done, newest first. Each has the "fields" that
it last set, the other "nodes" that it changed, both by storage name and node id, and the checkpoint keys of the
"variables" that it changed. One has no "fields", and stands for every field and node that is not listed. One without
an author is the merge itself.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from gstore.core.fields import NodeField
from gstore.core.values import Revision
from gstore.history.node_keys import NodeKey
from gstore.sql.catalog import GraphRecord

CREDITS = "credits"


class Attribution(NamedTuple):
    """The revision in which a change was first made, with its author and message."""

    source: str  # GRAPH@REV
    author: str
    message: str
    digest: str = ""  # earlier releases noted neither this nor the lineage
    lineage: str = ""  # the digest of its graph's revision 1

    @classmethod
    def to(cls, graph: GraphRecord, entry: Revision) -> "Attribution":
        """Return the attribution to an entry of a graph's log."""
        return cls(f"{graph.name}@{entry.number}", entry.author, entry.message, entry.digest, graph.root_digest)

    @property
    def number(self) -> int:
        """The revision's number in the graph where it was made."""
        return int(self.source.rpartition("@")[2])


Credit = Attribution | None  # None stands for the revision that holds the record


class Change(NamedTuple):
    """An entry of a graph's log, and where its change was first made if that was elsewhere."""

    entry: Revision
    credit: Credit = None

    def attribution(self, graph: GraphRecord) -> Attribution:
        """Return where the change was first made, given the graph whose log has the entry."""
        return self.credit or Attribution.to(graph, self.entry)

    def credited(self) -> Revision:
        """Return the entry, with the author, message and source of the change."""
        if self.credit is None:
            return self.entry
        return replace(self.entry, author=self.credit.author, message=self.credit.message, source=self.credit.source)


@dataclass
class NewCredits:
    """The credits for a revision that is about to be committed."""

    revisions: list[Attribution] = field(default_factory=list)  # all that it brings in, newest first
    fields: dict[NodeKey, dict[NodeField, Credit]] = field(default_factory=dict)
    nodes: dict[NodeKey, list[Credit]] = field(default_factory=dict)
    variables: dict[str, list[Credit]] = field(default_factory=dict)  # by checkpoint key

    def as_json(self) -> list[dict[str, Any]]:
        """Return the value of the edit's "credits" key. Whoever set the most fields is the default."""
        counts = Counter(credit for fields in self.fields.values() for credit in fields.values())
        default = max(counts, key=counts.__getitem__, default=None)
        listed: dict[Credit, dict[str, Any]] = {}

        def record_of(credit: Credit) -> dict[str, Any]:
            """Return the JSON object for a revision, and add it if it is new."""
            if credit not in listed:
                listed[credit] = credit._asdict() if credit else {}
                if credit != default:
                    listed[credit]["fields"] = {}
            return listed[credit]

        for credit in (*self.revisions, *counts):
            record_of(credit)
        for node in self.fields | self.nodes:
            fields = self.fields.get(node, {})
            for name, credit in fields.items():
                if credit != default:
                    by_id = record_of(credit)["fields"].setdefault(node.storage_name, {})
                    by_id.setdefault(str(node.id), []).append(str(name))
            in_fields = set(fields.values()) - {default}
            authors = dict.fromkeys([*fields.values(), *self.nodes.get(node, ())]) or {None: None}
            if list(authors) != [default]:
                for credit in (each for each in authors if each not in in_fields):
                    record_of(credit).setdefault("nodes", {}).setdefault(node.storage_name, []).append(node.id)
        for key, authors_of_variable in self.variables.items():
            for credit in dict.fromkeys(authors_of_variable):
                record_of(credit).setdefault("variables", []).append(key)
        return list(listed.values())


class Credits:
    """The credits that one entry of the log records. Most entries have none, and are their own author's work."""

    def __init__(self, entry: Revision) -> None:
        self._entry = entry
        may_have_credits = any(has_edit(entry, verb) for verb in ("merge", "cherry_pick", "rebase"))
        records = entry.edits[0].get(CREDITS, []) if may_have_credits else []
        self._records = [(Change(entry, _credit_in(record)), record) for record in records]
        self._default = next((change for change, record in self._records if "fields" not in record), Change(entry))

    def __bool__(self) -> bool:
        return bool(self._records)

    def changes(self) -> list[Change]:
        """Return all the changes that the entry made or brought in, newest first."""
        return [change for change, _ in self._records] or [Change(self._entry)]

    def of_field(self, node: NodeKey, name: NodeField) -> Change:
        """Return the change that last set a field which the entry changed."""
        for change, fields in self._by_node.get(node, ()):
            if str(name) in fields:
                return change
        return self._default

    def of_node(self, node: NodeKey) -> list[Change]:
        """Return the changes to a node that the entry changed, newest first."""
        return [change for change, _ in self._by_node.get(node, ())] or [self._default]

    def of_variable(self, keys: Collection[str]) -> list[Change]:
        """Return the changes to a variable that the entry changed, newest first. It is given by its checkpoint keys."""
        found = [change for change, record in self._records if any(key in record.get("variables", ()) for key in keys)]
        return found or [Change(self._entry)]

    @cached_property
    def _by_node(self) -> dict[NodeKey, list[tuple[Change, list[str]]]]:
        """The changes that list each node, each with the fields that it last set there."""
        found = defaultdict(list)
        for change, record in self._records:
            for storage_name, by_id in record.get("fields", {}).items():
                for node, fields in by_id.items():
                    found[NodeKey(storage_name, int(node))].append((change, fields))
            for storage_name, ids in record.get("nodes", {}).items():
                for node in ids:
                    found[NodeKey(storage_name, node)].append((change, []))
        return found


def _credit_in(record: dict[str, Any]) -> Credit:
    """Return the revision that an object of the "credits" list stands for."""
    return Attribution(*(record.get(key, "") for key in Attribution._fields)) if "author" in record else None


def has_edit(entry: Revision, verb: str) -> bool:
    """Return whether a revision after the first has logged an edit of this kind, without parsing a long script."""
    return f'{{"do":"{verb}"' in entry._edits  # noqa: SLF001
