"""Writing the rows of a graph's first revision from whole columns. A node and its name get its position as their id."""

from collections.abc import Mapping
from itertools import repeat
from typing import NamedTuple, TypeVar

from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, ints, numbering, pick
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns, Edges
from gstore.core.in_memory import NO_COLUMNS
from gstore.core.rows import Reference
from gstore.core.system.threads import in_background
from gstore.sql import tables as t
from gstore.sql.blobs import interning
from gstore.sql.session import Column, Session
from gstore.sql.write.revision_writer import RevisionWriter, reference_rows

T = TypeVar("T")


class StoredSets(NamedTuple):
    """The stored attribute sets of all bodies. `positions` gives each set's index in `ids` and `digests`."""

    positions: dict[bytes, int]
    ids: Ints
    digests: list[bytes]


def write_names_and_sets(
    writer: RevisionWriter,
    session: Session,
    bodies: Mapping[str, Columns],
    references: Mapping[str, list[Reference]],
    blobs: Blobs,
) -> StoredSets:
    """Write the names, references and attribute sets of all bodies, and return the sets.

    `references` may include a body that has no nodes.
    """
    with in_background(lambda: _distinct_sets(bodies), sum(map(len, bodies.values()))) as prepared:
        for body, body_references in references.items():
            _write_names(writer, body, bodies.get(body, NO_COLUMNS), body_references)
    positions, sets = prepared()
    return StoredSets(positions, ints(sets.intern(session, blobs)), sets.digests)


def _distinct_sets(bodies: Mapping[str, Columns]) -> tuple[dict[bytes, int], interning.Sets]:
    """Return the position of each distinct attribute set of the bodies, and those sets ready to be stored."""
    distinct = list(dict.fromkeys(data for columns in bodies.values() for data in columns.attrs.in_use()))
    return {data: position for position, data in enumerate(distinct)}, interning.Sets(distinct).prepared()


def _write_names(writer: RevisionWriter, body: str, columns: Columns, references: list[Reference]) -> None:
    """Write a body's node names, then the names that only references use, and then the references."""
    referred = {reference.name for reference in references}
    name_ids = columns.positions(referred)
    without_node = sorted(referred - name_ids.keys())
    name_ids |= {name: number for number, name in enumerate(without_node, len(columns))}
    names = columns.names + without_node
    writer.open(body, t.names, [range(len(names)), names])
    writer.open_rows(body, t.name_references, reference_rows(references, name_ids))


def write_nodes_and_edges(writer: RevisionWriter, body: str, columns: Columns, sets: StoredSets) -> None:
    """Write the labels, nodes and edges of one body."""
    labels = numbering()
    ops = _numbered(columns.ops, labels)
    devices = _numbered(columns.devices, labels)
    writer.open(body, t.labels, [range(len(labels)), list(labels)])

    positions = _numbered(columns.attrs, sets.positions)
    ids = range(len(columns))
    content: list[Column] = [ids, ids, ops, devices, sets.ids[positions], columns.stand_ins]
    writer.open(body, t.nodes, content, hashed_as={"attrs": pick(sets.digests, positions)})
    _write_edges(writer, body, columns.edges)


def _numbered(column: DictionaryColumn[T], numbers: dict[T, int]) -> Ints:
    """Return the number that `numbers` gives to each row's value.

    Only values that are in use are looked up, since a lookup may add to `numbers`.
    """
    in_use = {value: numbers[value] for value in column.in_use()}
    by_code: Ints = ints(map(in_use.get, column.values, repeat(ABSENT)))
    return by_code.take(column.codes)


def _write_edges(writer: RevisionWriter, body: str, edges: Edges) -> None:
    """Write a body's regular edges and its control edges."""
    is_control = edges.is_control
    regular = edges.take(~is_control)
    suffixes = regular.suffix.tolist()
    writer.open(body, t.regular_edges, [regular.dst, regular.pos, regular.src, regular.output_index, suffixes])
    if len(regular) < len(edges):
        control = edges.take(is_control)
        writer.open(body, t.control_edges, [control.dst, control.pos, control.src])
