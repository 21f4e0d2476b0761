"""Serialised NodeDefs as a Columns, with the structural checks and repairs of a load."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from gstore import limits
from gstore.core import attr_sets, inputs
from gstore.core.blobs import Blobs
from gstore.core.columns import Coded, Columns, Edges, Ints, group_starts, ints, numbering, pick
from gstore.core.inputs import CONTROL
from gstore.core.rows import StandIn
from gstore.errors import Fault, listed
from gstore.formats.scan import Fields, scan
from gstore.reporting import report

MISSING_OP = "_Missing"
_NODES_PER_BATCH = 100_000


class NodeList:
    """The nodes of one body as its file lists them, faults and all. Each distinct string is held once."""

    def __init__(self, function: str) -> None:
        self.function = function
        self.faults: list[Fault] = []
        self.repairs: list[Fault] = []
        # Names and inputs share their numbers, so most inputs need no parsing to find their node.
        self._texts: dict[bytes, int] = {}
        self._ops, self._tails = numbering(), numbering()
        self._split_tails: dict[bytes, tuple[bytes, bytes]] = {}
        self._batches: list[list[Ints]] = []
        self._stand_ins: dict[int, StandIn] = {}
        self._count = 0

    def read(self, serialised: Sequence[bytes]) -> None:
        for start in range(0, len(serialised) or 1, _NODES_PER_BATCH):
            report("Reading nodes", start, len(serialised))
            self._add(scan(list(serialised[start : start + _NODES_PER_BATCH]), self._split_tails))

    def add_stand_in(self, kind: StandIn, name: str, op: str, reads: Sequence[str] = (), rest: bytes = b"") -> None:
        self._stand_ins[self._count], self._split_tails[rest] = kind, (b"", rest)
        self._add(Fields([name.encode()], [op.encode()], [r.encode() for r in reads], ints([len(reads)]), [rest]))

    def _add(self, fields: Fields) -> None:
        names, reads = self._number(fields.names), self._number(fields.inputs)
        ops, tails = ints(map(self._ops.__getitem__, fields.ops)), ints(map(self._tails.__getitem__, fields.tails))
        self._batches.append([names, ops, tails, reads, fields.input_counts])
        self._count += len(fields.names)

    def _number(self, texts: list[bytes]) -> Ints:
        """Each new text gets the next number, with no call into Python for any of them."""
        return np.fromiter(map(self._texts.setdefault, texts, map(len, repeat(self._texts))), np.int32, len(texts))

    def _is_used(self, text: str) -> bool:
        return text.encode() in self._texts

    def to_table(self, blobs: Blobs) -> Columns:
        """The repaired graph. `faults` then says what was wrong, and `repairs` what was done about it."""
        name_codes, ops, tails, used, counts = map(np.concatenate, zip(*self._batches, strict=True))
        texts, op_texts = (list(map(bytes.decode, each)) for each in (self._texts, self._ops))
        split = [self._split_tails[tail] for tail in self._tails]
        devices = Coded.of(device.decode() for device, _ in split).take(tails)
        rests = Coded.of(rest for _, rest in split).take(tails)
        names = pick(texts, name_codes)
        for column, what in ((names, "node name"), (op_texts, "op"), (devices.values, "device")):
            limits.check_texts(column, what)
        stand_ins = np.zeros(len(names), np.int32)
        stand_ins[list(self._stand_ins)] = list(self._stand_ins.values())
        shadowed = self._set_arguments_apart(names, name_codes)

        holders = np.full(len(texts), -1, np.int32)
        holders[name_codes[::-1]] = np.arange(len(names))[::-1]  # of two nodes with one name, the first
        holders[name_codes[stand_ins == StandIn.NO][::-1]] = np.flatnonzero(stand_ins == StandIn.NO)[::-1]
        dst = np.repeat(np.arange(len(names), dtype=np.int32), counts)
        joined = "".join(names)
        edges, missing = self._resolve(texts, holders, shadowed, dst, used, odd_names=":" in joined or "^" in joined)
        sets = [attr_sets.from_wire(rest, blobs) for rest in rests.values]
        columns = Coded(op_texts, ops), devices, Coded(sets, rests.codes)
        table = Columns(np.arange(len(names), dtype=np.int32), names, *columns, stand_ins, edges)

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
        self, texts: list[str], holders: Ints, shadowed: dict[str, int], dst: Ints, used: Ints, odd_names: bool
    ) -> tuple[Edges, dict[str, int]]:
        """Edges in file order. Names that no node has are numbered from the end of the table.

        An input that is some node's whole name needs no parsing, unless there are `odd_names` that look like inputs.
        """
        missing, spellings = numbering(), numbering()
        src, port, spelling = (
            holders.copy(),
            np.zeros(len(texts), np.int32),
            np.full(len(texts), spellings[""], np.int32),
        )
        needs_parsing = (holders < 0) | odd_names
        codes = np.flatnonzero(needs_parsing & (np.bincount(used, minlength=len(texts)) > 0))
        reads = [inputs.parse(text, bool(self.function)) for text in pick(texts, codes)]
        found = np.append(holders, -1)[[self._texts.get(read.src.encode(), -1) for read in reads]]
        for at, read in enumerate(reads if shadowed else ()):
            if read.src in shadowed and not read.is_control and not read.names_an_output:
                found[at] = shadowed[read.src]
        for at in np.flatnonzero(found < 0).tolist():
            found[at] = self._count + missing[reads[at].src]
        src[codes], port[codes] = found, [read.output_index for read in reads]
        spelling[codes] = [spellings[read.spelling] for read in reads]
        limits.check_texts([*missing, *spellings], "input")
        return Edges(dst, np.zeros_like(dst), src[used], port[used], Coded(list(spellings), spelling[used])), missing

    def _found(self, kind: str, problem: str, repair: str, *nodes: str) -> None:
        self.faults.append(Fault(kind, problem, nodes, self.function))
        self.repairs.append(Fault(kind, f"{problem}; {repair}", nodes, self.function, "warning"))

    def _settle_duplicates(self, table: Columns, repeated: list[int], first_holders: Ints) -> list[int]:
        """Rename the later holders of a name, and return those that merely repeat the first."""

        def content(at: int) -> Any:
            edges = table.edges.take(np.arange(*table.fanin_starts[at : at + 2]))
            return table.ops[at], table.devices[at], table.attrs[at], edges.src.tolist(), edges.output_index.tolist()

        dropped, suffixes = [], {table.names[at]: 0 for at in repeated}
        for at in repeated:
            name = table.names[at]
            if content(at) == content(first_holders[at]):
                dropped.append(at)
                repair = "dropped the identical copy"
            else:
                while self._is_used(table.names[at]):
                    suffixes[name] += 1
                    table.names[at] = f"{name}_{suffixes[name]}"
                repair = f"renamed the later one to {table.names[at]!r}"
            self._found("duplicate_name", f"two nodes are named {name!r}", repair, name)
        return dropped

    def _cut_self_loops(self, table: Columns, missing: dict[str, int]) -> Columns:
        edges = table.edges
        loops = edges.src == edges.dst
        for at in np.flatnonzero(loops).tolist():
            name, repair = table.names[edges.dst[at]], "dropped that control input"
            if edges.output_index[at] != CONTROL:  # dropping a regular input would shift the others
                stand_in = f"{name}/self"
                while self._is_used(stand_in):
                    stand_in += "_"
                edges.src[at], loops[at] = len(table) + missing[stand_in], False
                repair = f"it now reads the stand-in {stand_in!r}"
            self._found("self_loop", f"node {name!r} is its own input", repair, name)
        return replace(table, edges=edges.take(~loops)) if loops.any() else table

    def _check_input_order(self, table: Columns) -> None:
        dst, control = table.edges.dst, table.edges.is_control
        for name in pick(table.names, np.unique(dst[1:][(dst[1:] == dst[:-1]) & control[:-1] & ~control[1:]])):
            problem = f"node {name!r} has a regular input after a control input"
            self._found("regular_after_control", problem, "moved its control inputs last", name)

    def _check_missing(self, table: Columns, absent: list[str]) -> None:
        readers: list[dict[str, None]] = [{} for _ in absent]
        dangling = table.edges.take((table.edges.src >= len(table)) & (table.edges.src < len(table) + len(absent)))
        for src, dst in zip(dangling.src.tolist(), dangling.dst.tolist(), strict=True):
            readers[src - len(table)][table.names[dst]] = None
        for name, nodes in zip(absent, readers, strict=True):
            problem = f"there is no node {name!r}, which is an input of {listed(nodes)}"
            self._found("missing_fanin", problem, "added a stand-in", *nodes, name)


def _with_stand_ins(table: Columns, names: list[str]) -> Columns:
    return Columns(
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
    controls = np.flatnonzero(edges.is_control)
    _, first = np.unique(edges.dst[controls].astype(np.int64) << 32 | edges.src[controls], return_index=True)
    keep = ~edges.is_control
    keep[controls[first]] = True
    edges = edges.take(keep).sorted()
    groups = edges.dst * 2 + (edges.is_control)
    return replace(edges, pos=(np.arange(len(edges)) - group_starts(groups, 0)[groups]).astype(np.int32))
