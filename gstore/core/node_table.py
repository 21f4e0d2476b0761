"""Some nodes of a body with their inputs, as columns. A diff is made of these, for one node as for a million."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gstore.core.arrays import ABSENT, DictionaryColumn, Index, Mask, ints, is_increasing, records
from gstore.core.columns import Columns
from gstore.core.inputs import CONTROL, spell
from gstore.core.rows import MAIN, Edge, NodeRow, StandIn

Objects = NDArray[np.object_]


def objects(values: Collection[Any]) -> Objects:
    """Return the values as an array of Python objects, which NumPy can select from and compare."""
    return np.fromiter(values, object, len(values))


class Content(NamedTuple):
    """What a node's row holds besides its id and its name. Many nodes have the same."""

    op: str
    device: str
    attrs: bytes
    stand_in: int

    def row(self, node: int = ABSENT, name: str = "") -> NodeRow:
        """Return the row of a node with this content."""
        return NodeRow(node, name, *self)


@dataclass(frozen=True)
class Inputs:
    """Inputs as parallel arrays, with the fields of `Edge`. Here `node` is the consumer's position in its table."""

    node: NDArray[Any]
    pos: NDArray[Any]
    src: Objects
    output_index: NDArray[Any]
    suffix: Objects

    def __len__(self) -> int:
        return len(self.node)

    @cached_property
    def is_control(self) -> Mask:
        """A mask of the control inputs."""
        is_control: Mask = self.output_index == CONTROL
        return is_control

    @cached_property
    def field_keys(self) -> Objects:
        """The key of the field that each input fills: a regular input's position, or a control input's source."""
        return np.where(self.is_control, self.src, self.pos)

    def take(self, rows: Index) -> "Inputs":
        """Return the inputs that a mask or an array of positions selects."""
        return Inputs(self.node[rows], self.pos[rows], self.src[rows], self.output_index[rows], self.suffix[rows])


NO_INPUTS = Inputs(ints(()), ints(()), objects(()), ints(()), objects(()))


@dataclass(frozen=True)
class NodeTable:
    """Some nodes of a body, and their inputs in the order in which NodeDefs list them.

    Unlike in `Columns`, an input holds the name of its source, which need not be in the table. A row may be empty, so
    that two tables line up. Its id is then ABSENT, and its name and content are None.
    """

    body: str
    ids: NDArray[Any]
    names: Objects
    contents: DictionaryColumn[Content | None]
    inputs: Inputs

    @classmethod
    def of(cls, body: str, rows: Sequence[NodeRow], edges: Sequence[Edge]) -> Self:
        """Build a table from rows that are sorted by id, and from their sorted inputs."""
        ids = ints(row.id for row in rows)
        inputs = Inputs(
            ids.searchsorted(ints(edge.dst for edge in edges)),
            ints(edge.pos for edge in edges),
            objects([edge.src for edge in edges]),
            ints(edge.output_index for edge in edges),
            objects([edge.suffix for edge in edges]),
        )
        contents = [Content(row.op, row.device, row.attrs, row.stand_in) for row in rows]
        return cls(body, ids, objects([row.name for row in rows]), DictionaryColumn.of(contents), inputs)

    @classmethod
    def at(cls, body: str, columns: Columns, positions: NDArray[Any]) -> "NodeTable":
        """Return the nodes at some positions of a body's columns. ABSENT, or a missing node, gives an empty row."""
        is_present = positions != ABSENT
        is_present[is_present] = columns.stand_ins[positions[is_present]] != StandIn.MISSING
        present = positions[is_present]

        edges = columns.edges.take(columns.edges_into(present))
        input_counts = columns.fanin_starts[present + 1] - columns.fanin_starts[present]
        inputs = Inputs(
            np.arange(len(present)).repeat(input_counts),
            edges.pos,
            objects(columns.name_column.at(edges.src)),
            edges.output_index,
            objects(edges.suffix.tolist()),
        )
        labels = [column.take(present).tolist() for column in (columns.ops, columns.devices, columns.attrs)]
        contents = records(Content, *labels, columns.stand_ins[present].tolist())
        names = objects(columns.name_column.at(present))
        table = cls(body, columns.ids[present], names, DictionaryColumn.of(contents), inputs)
        return table.take(np.where(is_present, is_present.cumsum() - 1, ABSENT))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def is_present(self) -> Mask:
        """A mask of the rows that are not empty."""
        is_present: Mask = self.ids != ABSENT
        return is_present

    @cached_property
    def input_texts(self) -> Objects:
        """Each input as a NodeDef has it."""
        in_function = self.body != MAIN
        is_more_than_a_name = (self.inputs.output_index != 0) | (self.inputs.suffix != "") | in_function
        rest = self.inputs.take(is_more_than_a_name)
        spelled = map(spell, rest.src, rest.output_index.tolist(), rest.suffix, repeat(in_function))
        texts = self.inputs.src.copy()
        texts[is_more_than_a_name] = objects(list(spelled))
        return texts

    def rows(self, which: Mask) -> list[NodeRow]:
        """Return the selected nodes as rows. Empty rows are skipped."""
        nodes = zip(self.ids[which].tolist(), self.names[which], self.contents.take(which).tolist(), strict=True)
        return [content.row(node, name) for node, name, content in nodes if content]

    def without_missing(self) -> "NodeTable":
        """Return the table without the stand-ins for missing nodes, which no export has."""
        is_missing = self.contents.where(lambda content: content and content.stand_in == StandIn.MISSING)
        return self.take(np.flatnonzero(~is_missing)) if is_missing.any() else self

    def take(self, positions: NDArray[Any]) -> "NodeTable":
        """Return the nodes at some distinct positions, in that order. ABSENT gives an empty row."""
        if len(positions) == len(self) and is_increasing(positions) and ABSENT not in positions[:1]:
            return self
        # ABSENT is -1, so it selects the empty row that is appended here.
        values = self.contents.values
        contents = DictionaryColumn([*values, None], np.append(self.contents.codes, len(values))[positions])
        moved = np.full(len(self) + 1, ABSENT, np.int32)
        moved[positions] = np.arange(len(positions))
        inputs = replace(self.inputs, node=moved[self.inputs.node])
        in_order = inputs.node.argsort(kind="stable")
        return NodeTable(
            self.body,
            np.append(self.ids, ABSENT)[positions],
            np.append(self.names, objects([None]))[positions],
            contents,
            inputs.take(in_order[inputs.node[in_order] != ABSENT]),
        )
