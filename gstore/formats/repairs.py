"""Finding the structural faults of a body as its file lists it, and repairing them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gstore.core.arrays import Ints, group_starts, ints
from gstore.core.columns import Columns, Edges
from gstore.core.errors import Fault, listed
from gstore.core.inputs import CONTROL
from gstore.core.rows import MAIN, StandIn

MISSING_OP = "_Missing"


class Repair(NamedTuple):
    """A fault of a file, and what was done about it."""

    fault: Fault
    action: str

    @property
    def message(self) -> str:
        """The fault and the action, in one sentence."""
        return f"{self.fault.message}; {self.action}"

    def as_warning(self) -> Fault:
        """Return the fault as a warning that also says what was done."""
        return replace(self.fault, message=self.message, severity="warning")

    def for_log(self) -> dict[str, object]:
        """Return the repair as the JSON object that the log keeps."""
        return {
            "kind": self.fault.kind,
            "nodes": self.fault.nodes,
            "function": self.fault.function,
            "message": self.message,
            "problem": self.fault.message,
        }


class Repairer:
    """The repairer of one body, which lists what it did in `repairs`.

    `is_used` says whether a node has a name, or an input reads it. `missing` numbers the names that inputs read and no
    node has, and gives any new name the next number. The source of an edge from such a name is that number plus the
    number of nodes.
    """

    def __init__(self, function: str, is_used: Callable[[str], bool], missing: dict[str, int]) -> None:
        self.repairs: list[Repair] = []
        self._function = function
        self._is_used = is_used
        self._missing = missing

    def repaired(self, columns: Columns, first_of_name: Ints) -> Columns:
        """Return the body with all its faults repaired.

        `first_of_name` has, for each node, the position of the first node with its name.
        """
        absent = list(self._missing)  # before the stand-ins for self-loops are added
        columns, identical = self._resolve_duplicates(columns, first_of_name)
        columns = self._break_self_loops(columns)
        self._record_input_order_faults(columns)
        self._record_missing_inputs(columns, absent)
        if self._missing:
            columns = _with_stand_ins(columns, list(self._missing))
        columns = replace(columns, edges=_with_input_positions(columns.edges))
        if identical:
            columns = columns.take(np.delete(columns.ids, identical))
        return replace(columns, ids=np.arange(len(columns), dtype=np.int32))

    def _found(self, kind: str, problem: str, action: str, *nodes: str) -> None:
        """Record a fault of these nodes, and the action that repairs it."""
        self.repairs.append(Repair(Fault(kind, problem, nodes, self._function), action))

    def _resolve_duplicates(self, columns: Columns, first_of_name: Ints) -> tuple[Columns, list[int]]:
        """Rename each node that differs from an earlier one of its name. Also return where the identical ones are."""
        identical = []
        new_names: dict[int, str] = {}
        last_suffixes: dict[str, int] = {}
        for at in np.flatnonzero(first_of_name != columns.ids).tolist():
            name = columns.names[at]
            if self._content(columns, at) == self._content(columns, first_of_name.item(at)):
                identical.append(at)
                action = "dropped the identical copy"
            else:
                new_names[at] = name
                while self._is_used(new_names[at]):
                    last_suffixes[name] = last_suffixes.get(name, 0) + 1
                    new_names[at] = f"{name}_{last_suffixes[name]}"
                action = f"renamed the later one to {new_names[at]!r}"
            self._found("duplicate_name", f"two nodes are named {name!r}", action, name)
        return replace(columns, name_column=columns.name_column.replaced(new_names)), identical

    def _content(self, columns: Columns, at: int) -> object:
        """Return a node's op, device, attributes and inputs, for comparing.

        In a function the input suffixes count too, since they name the outputs.
        """
        fanins = columns.edges.take(columns.edges_into(np.array([at])))
        suffixes = [] if self._function == MAIN else fanins.suffix.tolist()
        inputs = fanins.src.tolist(), fanins.output_index.tolist(), suffixes
        return columns.ops[at], columns.devices[at], columns.attrs[at], inputs

    def _break_self_loops(self, columns: Columns) -> Columns:
        """Drop each node's control input from itself, and point each regular input from itself at a new stand-in."""
        edges = columns.edges
        is_loop = edges.src == edges.dst
        to_drop = is_loop & edges.is_control
        for at in np.flatnonzero(is_loop).tolist():
            name = columns.names[edges.dst[at]]
            if edges.output_index[at] == CONTROL:
                action = "dropped that control input"
            else:  # to drop a regular input would shift the others
                stand_in = self._unused_name(f"{name}/self")
                edges.src[at] = len(columns) + self._missing[stand_in]
                action = f"it now reads the stand-in {stand_in!r}"
            self._found("self_loop", f"node {name!r} is its own input", action, name)
        return replace(columns, edges=edges.take(~to_drop)) if to_drop.any() else columns

    def _unused_name(self, name: str) -> str:
        """Return the name with as many underscores appended as make it unused."""
        while self._is_used(name):
            name += "_"
        return name

    def _record_input_order_faults(self, columns: Columns) -> None:
        """Record a repair for each node that lists a regular input after a control input."""
        consumers = columns.edges.dst
        is_control = columns.edges.is_control
        same_node_as_previous = consumers[1:] == consumers[:-1]
        regular_after_control = is_control[:-1] & ~is_control[1:]
        faulty = np.unique(consumers[1:][same_node_as_previous & regular_after_control])
        for name in columns.name_column.at(faulty):
            problem = f"node {name!r} has a regular input after a control input"
            self._found("regular_after_control", problem, "moved its control inputs last", name)

    def _record_missing_inputs(self, columns: Columns, absent: list[str]) -> None:
        """Record a repair for each name that inputs read and no node has, with the nodes that read it."""
        numbers = columns.edges.src - len(columns)
        is_dangling = (numbers >= 0) & (numbers < len(absent))
        consumers = columns.name_column.at(columns.edges.dst[is_dangling])
        consumers_of: dict[str, list[str]] = {name: [] for name in absent}
        for number, consumer in zip(numbers[is_dangling].tolist(), consumers, strict=True):
            consumers_of[absent[number]].append(consumer)
        for name in absent:
            distinct = list(dict.fromkeys(consumers_of[name]))
            problem = f"there is no node {name!r}, which is an input of {listed(distinct)}"
            self._found("missing_fanin", problem, "added a stand-in", *distinct, name)


def _with_stand_ins(columns: Columns, names: list[str]) -> Columns:
    """Return the body with a stand-in appended for each missing node's name."""
    return Columns(
        np.arange(len(columns) + len(names), dtype=np.int32),
        columns.name_column.plus(names),
        columns.ops.plus(MISSING_OP for _ in names),
        columns.devices.plus("" for _ in names),
        columns.attrs.plus(b"" for _ in names),
        np.concatenate((columns.stand_ins, ints(StandIn.MISSING for _ in names))),
        columns.edges,
    )


def _with_input_positions(edges: Edges) -> Edges:
    """Put each node's control inputs last, list each of them once, and number the inputs' positions."""
    edges = _without_repeated_controls(edges).sorted()
    # A node has two groups, which are numbered apart: its regular inputs, then its control inputs.
    groups = 2 * edges.dst + edges.is_control.astype(np.int32)
    positions = np.arange(len(edges)) - group_starts(groups, 0)[groups]
    return replace(edges, pos=positions.astype(np.int32))


def _without_repeated_controls(edges: Edges) -> Edges:
    """Return the edges with only the first control edge between any two nodes."""
    controls = np.flatnonzero(edges.is_control)
    both_ends = edges.dst[controls].astype(np.int64) << 32 | edges.src[controls]  # two int32s as one key
    _, first_of_each = np.unique(both_ends, return_index=True)
    keep = ~edges.is_control
    keep[controls[first_of_each]] = True
    return edges.take(keep)
