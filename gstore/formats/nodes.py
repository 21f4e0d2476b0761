"""Serialised NodeDefs as a Table, with the structural checks and repairs of a load."""

from array import array
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gstore import limits
from gstore.errors import Fault, listed
from gstore.model import attr_sets, inputs, wire
from gstore.model.blobs import Blobs
from gstore.model.inputs import CONTROL
from gstore.model.rows import StandIn
from gstore.model.table import Coded, Edges, Ints, Table, group_starts, ints, numbering, pick
from gstore.reporting import report

MISSING_OP = "_Missing"
_REPORT_EVERY = 50_000

# Attributes stay bytes: most sets repeat, and only the distinct ones are worth parsing.
(_Node,) = wire.shallow_types(Node={1: "string name", 2: "string op", 3: "repeated string input", 4: "string device"})


class NodeList:
    """The nodes of one body as its file lists them, faults and all. Each distinct string is held once."""

    def __init__(self, function: str) -> None:
        self.function = function
        self.faults: list[Fault] = []
        self.repairs: list[Fault] = []
        self._texts, self._ops, self._devices, self._rests = numbering(), numbering(), numbering(), numbering()
        self._columns = array("i")  # name, op, device, rest, and where the inputs end, for each node
        self._inputs = array("i")
        self._stand_ins: dict[int, StandIn] = {}

    def __len__(self) -> int:
        return len(self._columns) // 5

    def read(self, serialised: Collection[bytes]) -> None:
        texts, ops, devices, rests = self._texts, self._ops, self._devices, self._rests
        add_node, all_inputs, number = self._columns.extend, self._inputs, self._texts.__getitem__
        for done, node in enumerate(map(_Node.FromString, serialised)):
            if not done % _REPORT_EVERY:
                report("Reading nodes", done, len(serialised))
            name, op, device = texts[node.name], ops[node.op], devices[node.device]
            all_inputs.extend(map(number, node.input[:]))
            clear = node.ClearField
            clear("name"), clear("op"), clear("input"), clear("device")
            add_node((name, op, device, rests[node.SerializeToString()], len(all_inputs)))

    def add_stand_in(self, kind: StandIn, name: str, op: str, reads: Iterable[str] = (), rest: bytes = b"") -> None:
        self._stand_ins[len(self)] = kind
        self._inputs.extend(self._texts[text] for text in reads)
        self._columns.extend(
            (self._texts[name], self._ops[op], self._devices[""], self._rests[rest], len(self._inputs))
        )

    def to_table(self, blobs: Blobs) -> Table:
        """The repaired graph. `faults` then says what was wrong, and `repairs` what was done about it."""
        name_codes, ops, devices, rests, ends = np.array(self._columns, np.int32).reshape(-1, 5).T
        texts = list(self._texts)
        names = pick(texts, name_codes)
        for column, what in ((names, "node name"), (list(self._ops), "op"), (list(self._devices), "device")):
            limits.check_texts(column, what)
        stand_ins = np.zeros(len(names), np.int32)
        stand_ins[list(self._stand_ins)] = list(self._stand_ins.values())
        shadowed = self._set_arguments_apart(names, name_codes)

        holders = np.full(len(texts), -1, np.int32)
        holders[name_codes[::-1]] = np.arange(len(names))[::-1]  # of two nodes with one name, the first
        holders[name_codes[stand_ins == StandIn.NO][::-1]] = np.flatnonzero(stand_ins == StandIn.NO)[::-1]
        dst = np.repeat(np.arange(len(names), dtype=np.int32), np.diff(ends, prepend=0))
        edges, missing = self._resolve(texts, holders, shadowed, dst)
        sets = [attr_sets.from_wire(rest, blobs) for rest in self._rests]
        columns = Coded(list(self._ops), ops), Coded(list(self._devices), devices), Coded(sets, rests)
        table = Table(np.arange(len(names), dtype=np.int32), names, *columns, stand_ins, edges)

        repeated = [
            at for at in np.flatnonzero(holders[name_codes] != table.ids).tolist() if at not in shadowed.values()
        ]
        dropped = self._settle_duplicates(table, repeated, holders[name_codes])
        absent = list(missing)
        table = self._cut_self_loops(table, missing)
        self._check_input_order(table)
        self._check_missing(table, absent)
        table = _with_stand_ins(table, list(missing)) if missing else table
        table = replace(table, edges=_numbered(table.edges))
        if dropped:
            table = table.take(np.delete(table.ids, dropped))
        return replace(table, ids=np.arange(len(table), dtype=np.int32))

    def _set_arguments_apart(self, names: list[str], name_codes: Ints) -> dict[str, int]:
        """Rename the arguments that share their name with a node, which TensorFlow allows."""
        arguments = [at for at, kind in self._stand_ins.items() if kind == StandIn.ARGUMENT]
        taken = set(np.delete(name_codes, arguments).tolist()) if arguments else set()
        shadowed = {names[at]: at for at in arguments if name_codes[at] in taken}
        for name, at in shadowed.items():
            names[at] = inputs.ARGUMENT_PREFIX + name
        return shadowed

    def _resolve(
        self, texts: list[str], holders: Ints, shadowed: dict[str, int], dst: Ints
    ) -> tuple[Edges, dict[str, int]]:
        """Edges in file order. Names that no node has are numbered from the end of the table."""
        used = np.array(self._inputs, np.int32)
        missing, spellings = numbering(), numbering()
        src, port, spelling = (
            holders.copy(),
            np.zeros(len(texts), np.int32),
            np.full(len(texts), spellings[""], np.int32),
        )
        needs_parsing = np.fromiter((":" in text or text.startswith("^") for text in texts), bool, len(texts))
        needs_parsing |= (holders < 0) | bool(shadowed)
        for code in np.flatnonzero(needs_parsing & (np.bincount(used, minlength=len(texts)) > 0)).tolist():
            read = inputs.parse(texts[code], bool(self.function))
            holder = holders[self._texts[read.src]] if read.src in self._texts else -1
            if read.src in shadowed and read.port != CONTROL and not read.spelling[1:2].isidentifier():
                holder = shadowed[read.src]
            src[code] = holder if holder >= 0 else len(self) + missing[read.src]
            port[code], spelling[code] = read.port, spellings[read.spelling]
        limits.check_texts([*missing, *spellings], "input")
        return Edges(dst, np.zeros_like(dst), src[used], port[used], Coded(list(spellings), spelling[used])), missing

    def _found(self, kind: str, problem: str, repair: str, *nodes: str) -> None:
        self.faults.append(Fault(kind, problem, nodes, self.function))
        self.repairs.append(Fault(kind, f"{problem}; {repair}", nodes, self.function, "warning"))

    def _settle_duplicates(self, table: Table, repeated: list[int], first_holders: Ints) -> list[int]:
        """Rename the later holders of a name, and return those that merely repeat the first."""

        def content(at: int) -> Any:
            edges = table.edges.take(np.arange(*table.fanin_starts[at : at + 2]))
            return table.ops[at], table.devices[at], table.attrs[at], edges.src.tolist(), edges.port.tolist()

        dropped, suffixes = [], {table.names[at]: 0 for at in repeated}
        for at in repeated:
            name = table.names[at]
            if content(at) == content(first_holders[at]):
                dropped.append(at)
                repair = "dropped the identical copy"
            else:
                while table.names[at] in self._texts:
                    suffixes[name] += 1
                    table.names[at] = f"{name}_{suffixes[name]}"
                repair = f"renamed the later one to {table.names[at]!r}"
            self._found("duplicate_name", f"two nodes are named {name!r}", repair, name)
        return dropped

    def _cut_self_loops(self, table: Table, missing: dict[str, int]) -> Table:
        edges = table.edges
        loops = edges.src == edges.dst
        for at in np.flatnonzero(loops).tolist():
            name, repair = table.names[edges.dst[at]], "dropped that control input"
            if edges.port[at] != CONTROL:  # dropping a regular input would shift the others
                stand_in = f"{name}/self"
                while stand_in in self._texts:
                    stand_in += "_"
                edges.src[at], loops[at] = len(table) + missing[stand_in], False
                repair = f"it now reads the stand-in {stand_in!r}"
            self._found("self_loop", f"node {name!r} is its own input", repair, name)
        return replace(table, edges=edges.take(~loops)) if loops.any() else table

    def _check_input_order(self, table: Table) -> None:
        dst, control = table.edges.dst, table.edges.port == CONTROL
        for name in pick(table.names, np.unique(dst[1:][(dst[1:] == dst[:-1]) & control[:-1] & ~control[1:]])):
            problem = f"node {name!r} has a regular input after a control input"
            self._found("regular_after_control", problem, "moved its control inputs last", name)

    def _check_missing(self, table: Table, absent: list[str]) -> None:
        readers: list[dict[str, None]] = [{} for _ in absent]
        dangling = table.edges.take((table.edges.src >= len(table)) & (table.edges.src < len(table) + len(absent)))
        for src, dst in zip(dangling.src.tolist(), dangling.dst.tolist(), strict=True):
            readers[src - len(table)][table.names[dst]] = None
        for name, nodes in zip(absent, readers, strict=True):
            problem = f"there is no node {name!r}, which is an input of {listed(nodes)}"
            self._found("missing_fanin", problem, "added a stand-in", *nodes, name)


def _with_stand_ins(table: Table, names: list[str]) -> Table:
    return Table(
        np.arange(len(table) + len(names), dtype=np.int32),
        table.names + names,
        table.ops.plus(MISSING_OP for _ in names),
        table.devices.plus("" for _ in names),
        table.attrs.plus(b"" for _ in names),
        np.concatenate((table.stand_ins, ints(StandIn.MISSING for _ in names))),
        table.edges,
    )


def _numbered(edges: Edges) -> Edges:
    """Put control inputs last, list each once, and number the positions."""
    controls = np.flatnonzero(edges.port == CONTROL)
    _, first = np.unique(edges.dst[controls].astype(np.int64) << 32 | edges.src[controls], return_index=True)
    keep = edges.port != CONTROL
    keep[controls[first]] = True
    edges = edges.take(keep).sorted()
    groups = edges.dst * 2 + (edges.port == CONTROL)
    return replace(edges, pos=(np.arange(len(edges)) - group_starts(groups, 0)[groups]).astype(np.int32))
