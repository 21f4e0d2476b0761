"""Writing the rows of a graph's first revision from whole columns. A node and its name get its position as their id."""

from collections.abc import Mapping
from functools import partial
from itertools import repeat
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, ints, numbering
from gstore.core.columns import Columns
from gstore.core.in_memory import NO_COLUMNS
from gstore.core.rows import Reference
from gstore.core.system.threads import in_background
from gstore.sql import tables as t
from gstore.sql.blobs import interning
from gstore.sql.session import Column, Session
from gstore.sql.write.revision_writer import RevisionWriter, reference_rows

T = TypeVar("T")
_DIGEST = "V32"  # NumPy's type for 32 bytes


class _BodyRows(NamedTuple):
    """The labels, nodes and edges of one body as the columns of their tables, but for the ids of attribute sets."""

    labels: list[str]
    ops: Ints
    devices: Ints
    set_positions: Ints  # of each node's attribute set, among the distinct sets of all bodies
    set_digests: Column  # of each node's attribute set
    stand_ins: Ints
    regular_edges: list[Column]
    control_edges: list[Column]


class RemainingRows(NamedTuple):
    """What is left to write once the names and the attribute sets are stored."""

    bodies: dict[str, _BodyRows]
    set_ids: Ints  # by position


def write_names_and_sets(
    writer: RevisionWriter,
    session: Session,
    bodies: Mapping[str, Columns],
    references: Mapping[str, list[Reference]],
    is_fork: bool,
) -> RemainingRows:
    """Write the names, references and attribute sets of all bodies, and return the other rows.

    Those are worked out on a second thread while the names are written. `references` may include a body that has no
    nodes.
    """
    with in_background(partial(_sets_and_rows, bodies, is_fork), sum(map(len, bodies.values()))) as prepared:
        for body, body_references in references.items():
            _write_names(writer, body, bodies.get(body, NO_COLUMNS), body_references)
    sets, rows = prepared()
    return RemainingRows(rows, ints(sets.stored_ids(session) if is_fork else sets.intern(session)))


def write_nodes_and_edges(writer: RevisionWriter, remaining: RemainingRows) -> None:
    """Write the labels, nodes and edges of all bodies."""
    for body, rows in remaining.bodies.items():
        writer.open(body, t.labels, [range(len(rows.labels)), rows.labels])
        ids = range(len(rows.ops))
        set_ids = remaining.set_ids[rows.set_positions]
        nodes: list[Column] = [ids, ids, rows.ops, rows.devices, set_ids, rows.stand_ins]
        writer.open(body, t.nodes, nodes, hashed_as={"attrs": rows.set_digests})
        writer.open(body, t.regular_edges, rows.regular_edges)
        writer.open(body, t.control_edges, rows.control_edges)


def _write_names(writer: RevisionWriter, body: str, columns: Columns, references: list[Reference]) -> None:
    """Write a body's node names, then the names that only references use, and then the references."""
    referred = {reference.name for reference in references}
    name_ids = columns.positions(referred)
    without_node = sorted(referred - name_ids.keys())
    name_ids |= {name: number for number, name in enumerate(without_node, len(columns))}
    names = columns.name_column.plus(without_node)
    writer.open(body, t.names, [range(len(names)), names])
    writer.open_rows(body, t.name_references, reference_rows(references, name_ids))


def _sets_and_rows(bodies: Mapping[str, Columns], is_fork: bool) -> tuple[interning.Sets, dict[str, _BodyRows]]:
    """Return the bodies' distinct attribute sets, ready to be stored, and the rows of each body."""
    distinct = list(dict.fromkeys(data for columns in bodies.values() for data in columns.attrs.in_use()))
    positions = {data: position for position, data in enumerate(distinct)}
    sets = interning.Sets(distinct)
    if not is_fork:  # whose sets are all stored already
        sets.prepare()
    digests = np.array(sets.digests, _DIGEST)
    return sets, {body: _rows_of(columns, positions, digests) for body, columns in bodies.items()}


def _rows_of(columns: Columns, positions: dict[bytes, int], digests: NDArray[np.void]) -> _BodyRows:
    """Return a body's rows. `positions` gives the index of each attribute set in `digests`."""
    labels = numbering()
    ops = _numbered(columns.ops, labels)
    devices = _numbered(columns.devices, labels)
    set_positions = _numbered(columns.attrs, positions)
    is_control = columns.edges.is_control
    regular = columns.edges.take(~is_control)
    control = columns.edges.take(is_control)
    return _BodyRows(
        list(labels),
        ops,
        devices,
        set_positions,
        digests[set_positions],
        columns.stand_ins,
        [regular.dst, regular.pos, regular.src, regular.output_index, regular.suffix.tolist()],
        [control.dst, control.pos, control.src],
    )


def _numbered(column: DictionaryColumn[T], numbers: dict[T, int]) -> Ints:
    """Return the number that `numbers` gives to each row's value.

    Only values that are in use are looked up, since a lookup may add to `numbers`.
    """
    in_use = {value: numbers[value] for value in column.in_use()}
    by_code: Ints = ints(map(in_use.get, column.values, repeat(ABSENT)))
    return by_code.take(column.codes)
