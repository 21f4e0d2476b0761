"""Finding the structural faults of a body as its file lists it, and repairing them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import Ints, group_starts, ints, pick
from gstore.core.columns import Columns, Edges
from gstore.core.errors import Fault, listed
from gstore.core.inputs import CONTROL
from gstore.core.names import NodeNames
from gstore.core.rows import MAIN, StandIn

MISSING_OP = "_Missing"


class Repair(NamedTuple):
    """A fault of a file, and what was done about it."""

    fault: Fault
    action: str

    @property
    def message(self) -> str:
        return f"{self.fault.message}; {self.action}"

    def as_warning(self) -> Fault:
        return replace(self.fault, message=self.message, severity="warning")

    def for_log(self) -> dict[str, object]:
        return {
            "kind": self.fault.kind,
            "nodes": self.fault.nodes,
            "function": self.fault.function,
            "message": self.message,
            "problem": self.fault.message,
        }


class Repairer:
    """Repairs one body.

    `is_used` says whether a node has a name, or an input reads it. `missing` numbers the names that inputs read
    and no node has, and gives any new name the next number. Their edges point that far past the last node.
    """

    def __init__(self, function: str, is_used: Callable[[str], bool], missing: dict[str, int]) -> None:
        self.repairs: list[Repair] = []
        self._function = function
        self._is_used = is_used
        self._missing = missing

    def repaired(self, columns: Columns, first_of_name: Ints) -> Columns:
        """A well-formed body. `first_of_name` has, for each node, the position of the first node with its name."""
        absent = list(self._missing)  # before self-loops add theirs
        copies = self._settle_duplicates(columns, first_of_name)
        columns = self._cut_self_loops(columns)
        self._note_input_order(columns)
        self._note_absent(columns, absent)
        if self._missing:
            columns = _with_stand_ins(columns, list(self._missing))
        columns = replace(columns, edges=_numbered(columns.edges))
        if copies:
            columns = columns.take(np.delete(columns.ids, copies))
        return replace(columns, ids=np.arange(len(columns), dtype=np.int32))

    def _found(self, kind: str, problem: str, action: str, *nodes: str) -> None:
        self.repairs.append(Repair(Fault(kind, problem, nodes, self._function), action))

    def _settle_duplicates(self, columns: Columns, first_of_name: Ints) -> list[int]:
        """Rename the later nodes of a name, and return the positions of those that merely repeat the first."""
        copies = []
        last_suffixes: dict[str, int] = {}
        for at in np.flatnonzero(first_of_name != columns.ids).tolist():
            name = columns.names[at]
            if self._content(columns, at) == self._content(columns, first_of_name.item(at)):
                copies.append(at)
                action = "dropped the identical copy"
            else:
                while self._is_used(columns.names[at]):
                    last_suffixes[name] = last_suffixes.get(name, 0) + 1
                    columns.names[at] = f"{name}_{last_suffixes[name]}"
                action = f"renamed the later one to {columns.names[at]!r}"
            self._found("duplicate_name", f"two nodes are named {name!r}", action, name)
        return copies

    def _content(self, columns: Columns, at: int) -> object:
        """All that a node is apart from its name, for comparing. In a function, a spelling names the output."""
        fanins = columns.edges.take(columns.edges_into(np.array([at])))
        spellings = [] if self._function == MAIN else fanins.suffix.tolist()
        reads = fanins.src.tolist(), fanins.output_index.tolist(), spellings
        return columns.ops[at], columns.devices[at], columns.attrs[at], reads

    def _cut_self_loops(self, columns: Columns) -> Columns:
        edges = columns.edges
        is_loop = edges.src == edges.dst
        to_drop = is_loop & edges.is_control
        for at in np.flatnonzero(is_loop).tolist():
            name = columns.names[edges.dst[at]]
            if edges.output_index[at] == CONTROL:
                action = "dropped that control input"
            else:  # to drop a regular input would shift the others
                stand_in = self._unused(f"{name}/self")
                edges.src[at] = len(columns) + self._missing[stand_in]
                action = f"it now reads the stand-in {stand_in!r}"
            self._found("self_loop", f"node {name!r} is its own input", action, name)
        return replace(columns, edges=edges.take(~to_drop)) if to_drop.any() else columns

    def _unused(self, name: str) -> str:
        while self._is_used(name):
            name += "_"
        return name

    def _note_input_order(self, columns: Columns) -> None:
        consumers = columns.edges.dst
        is_control = columns.edges.is_control
        same_node_as_previous = consumers[1:] == consumers[:-1]
        regular_after_control = is_control[:-1] & ~is_control[1:]
        faulty = np.unique(consumers[1:][same_node_as_previous & regular_after_control])
        for name in pick(columns.names, faulty):
            problem = f"node {name!r} has a regular input after a control input"
            self._found("regular_after_control", problem, "moved its control inputs last", name)

    def _note_absent(self, columns: Columns, absent: list[str]) -> None:
        numbers = columns.edges.src - len(columns)
        is_dangling = (numbers >= 0) & (numbers < len(absent))
        consumers = pick(columns.names, columns.edges.dst[is_dangling])
        readers: dict[str, list[str]] = {name: [] for name in absent}
        for number, consumer in zip(numbers[is_dangling].tolist(), consumers, strict=True):
            readers[absent[number]].append(consumer)
        for name in absent:
            distinct = list(dict.fromkeys(readers[name]))
            problem = f"there is no node {name!r}, which is an input of {listed(distinct)}"
            self._found("missing_fanin", problem, "added a stand-in", *distinct, name)


def _with_stand_ins(columns: Columns, names: list[str]) -> Columns:
    return Columns(
        np.arange(len(columns) + len(names), dtype=np.int32),
        NodeNames.of(columns.names + names),
        columns.ops.plus(MISSING_OP for _ in names),
        columns.devices.plus("" for _ in names),
        columns.attrs.plus(b"" for _ in names),
        np.concatenate((columns.stand_ins, ints(StandIn.MISSING for _ in names))),
        columns.edges,
    )


def _numbered(edges: Edges) -> Edges:
    """Put control inputs last, list each once, and number the positions."""
    edges = _without_repeated_controls(edges).sorted()
    # A node has two groups, which are numbered apart: its regular inputs, then its control inputs.
    groups = 2 * edges.dst + edges.is_control.astype(np.int32)
    positions = np.arange(len(edges)) - group_starts(groups, 0)[groups]
    return replace(edges, pos=positions.astype(np.int32))


def _without_repeated_controls(edges: Edges) -> Edges:
    controls = np.flatnonzero(edges.is_control)
    both_ends = edges.dst[controls].astype(np.int64) << 32 | edges.src[controls]  # two int32s as one key
    _, first_of_each = np.unique(both_ends, return_index=True)
    keep = ~edges.is_control
    keep[controls[first_of_each]] = True
    return edges.take(keep)
