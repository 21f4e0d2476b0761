"""Serialised NodeDefs as a body's columns."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from gstore import limits
from gstore.core import attr_sets, inputs
from gstore.core.arrays import Coded, Ints, ints, numbering, pick
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns, Edges
from gstore.core.rows import MAIN, StandIn
from gstore.formats.repairs import Repair, Repairer
from gstore.formats.scan import Fields, Tail, scan
from gstore.reporting import report

_NODES_PER_BATCH = 100_000
_NO_NODE = -1


class _Codes(NamedTuple):
    """The `Fields` of some nodes, with a number in place of each string."""

    names: Ints
    ops: Ints
    inputs: Ints
    input_counts: Ints
    tails: Ints


class NodeList:
    """The nodes of one body as its file lists them, faults and all. Each distinct string is held once."""

    def __init__(self, function: str) -> None:
        self.function = function
        # Names and inputs share their codes, so most inputs need no parsing to find their node.
        self._text_codes: dict[bytes, int] = {}
        self._op_codes = numbering()
        self._tail_codes = numbering()
        self._tails: dict[bytes, Tail] = {}
        self._batches: list[_Codes] = []
        self._stand_ins: dict[int, StandIn] = {}
        self._count = 0

    def read(self, serialised: Sequence[bytes]) -> None:
        # Even a body without nodes gets a batch, since NumPy cannot concatenate nothing.
        for start in range(0, max(len(serialised), 1), _NODES_PER_BATCH):
            report("Reading nodes", start, len(serialised))
            batch = list(serialised[start : start + _NODES_PER_BATCH])
            self._add(scan(batch, self._tails))

    def add_stand_in(self, kind: StandIn, name: str, op: str, reads: Sequence[str] = (), attrs: bytes = b"") -> None:
        self._stand_ins[self._count] = kind
        self._tails[attrs] = Tail(device=b"", rest=attrs)
        encoded_reads = [text.encode() for text in reads]
        self._add(Fields([name.encode()], [op.encode()], encoded_reads, ints([len(reads)]), [attrs]))

    def _add(self, fields: Fields) -> None:
        codes = _Codes(
            names=self._code_texts(fields.names),
            ops=ints(map(self._op_codes.__getitem__, fields.ops)),
            inputs=self._code_texts(fields.inputs),
            input_counts=fields.input_counts,
            tails=ints(map(self._tail_codes.__getitem__, fields.tails)),
        )
        self._batches.append(codes)
        self._count += len(fields.names)

    def _code_texts(self, texts: list[bytes]) -> Ints:
        """Give each new text the next code, with no call into Python for any of them."""
        next_codes = map(len, repeat(self._text_codes))  # the size of the dict, at the moment of each lookup
        return np.fromiter(map(self._text_codes.setdefault, texts, next_codes), np.int32, len(texts))

    def _is_used(self, text: str) -> bool:
        return text.encode() in self._text_codes

    def to_columns(self, blobs: Blobs) -> tuple[Columns, list[Repair]]:
        """The repaired body, and the repairs that it took."""
        codes = _Codes(*map(np.concatenate, zip(*self._batches, strict=True)))
        texts = list(map(bytes.decode, self._text_codes))
        names = pick(texts, codes.names)
        ops = Coded(list(map(bytes.decode, self._op_codes)), codes.ops)
        tails = [self._tails[tail] for tail in self._tail_codes]
        devices = Coded.of(tail.device.decode() for tail in tails).take(codes.tails)
        limits.check_texts(names, "node name")
        limits.check_texts(ops.values, "op")
        limits.check_texts(devices.values, "device")

        stand_ins = np.zeros(self._count, np.int32)
        stand_ins[list(self._stand_ins)] = list(self._stand_ins.values())
        shadowed = self._shadowed_arguments(names, codes.names)
        for name, at in shadowed.items():
            names[at] = inputs.ARGUMENT_PREFIX + name

        holders = _holders(len(texts), codes.names, stand_ins)
        edges, missing = self._edges(texts, names, codes, holders, shadowed)
        rests = Coded.of(tail.rest for tail in tails).take(codes.tails)
        attrs = Coded([attr_sets.from_wire(rest, blobs) for rest in rests.values], rests.codes)
        ids = np.arange(self._count, dtype=np.int32)
        columns = Columns(ids, names, ops, devices, attrs, stand_ins, edges)

        first_of_name = holders[codes.names]
        for at in shadowed.values():
            first_of_name[at] = at
        repairer = Repairer(self.function, self._is_used, missing)
        return repairer.repaired(columns, first_of_name), repairer.repairs

    def _shadowed_arguments(self, names: list[str], name_codes: Ints) -> dict[str, int]:
        """The position of each argument that shares its name with a node, which TensorFlow allows."""
        arguments = [at for at, kind in self._stand_ins.items() if kind == StandIn.ARGUMENT]
        if not arguments:
            return {}
        taken = set(np.delete(name_codes, arguments).tolist())
        return {names[at]: at for at in arguments if name_codes[at] in taken}

    def _edges(
        self, texts: list[str], names: list[str], codes: _Codes, holders: Ints, shadowed: dict[str, int]
    ) -> tuple[Edges, dict[str, int]]:
        """The edges in file order, and a numbering of the inputs that name no node."""
        to_parse = _texts_to_parse(names, codes.inputs, holders)
        in_function = self.function != MAIN
        reads = [inputs.parse(text, in_function) for text in pick(texts, to_parse)]
        read_sources, missing = self._sources(reads, holders, shadowed)
        spelling_codes = numbering()

        # Each of these has an entry for every distinct text.
        sources = holders.copy()
        sources[to_parse] = read_sources
        output_indexes = np.zeros(len(texts), np.int32)
        output_indexes[to_parse] = [read.output_index for read in reads]
        spellings = np.full(len(texts), spelling_codes[""], np.int32)
        spellings[to_parse] = [spelling_codes[read.spelling] for read in reads]
        limits.check_texts([*missing, *spelling_codes], "input")

        consumers = np.repeat(np.arange(self._count, dtype=np.int32), codes.input_counts)
        edges = Edges(
            dst=consumers,
            pos=np.zeros_like(consumers),
            src=sources[codes.inputs],
            output_index=output_indexes[codes.inputs],
            spelling=Coded(list(spelling_codes), spellings[codes.inputs]),
        )
        return edges, missing

    def _sources(
        self, reads: list[inputs.Input], holders: Ints, shadowed: dict[str, int]
    ) -> tuple[Ints, dict[str, int]]:
        """The position of the node that each input reads. Missing nodes are numbered on from the last real one."""
        past_the_end = len(holders)
        source_codes = [self._text_codes.get(read.src.encode(), past_the_end) for read in reads]
        sources: Ints = np.append(holders, _NO_NODE)[source_codes]
        if shadowed:
            for at, read in enumerate(reads):
                is_spelled_as_an_argument = not read.is_control and not read.names_an_output
                if is_spelled_as_an_argument and read.src in shadowed:
                    sources[at] = shadowed[read.src]
        missing = numbering()
        for at in np.flatnonzero(sources == _NO_NODE).tolist():
            sources[at] = self._count + missing[reads[at].src]
        return sources, missing


def _holders(text_count: int, name_codes: Ints, stand_ins: Ints) -> Ints:
    """For each text, the position of the first node of that name. A real node comes before any stand-in."""
    holders = np.full(text_count, _NO_NODE, np.int32)
    every_node = np.arange(len(name_codes))
    real_nodes = np.flatnonzero(stand_ins == StandIn.NO)
    for positions in (every_node, real_nodes):
        backwards = positions[::-1]  # the last assignment wins
        holders[name_codes[backwards]] = backwards
    return holders


def _texts_to_parse(names: list[str], input_codes: Ints, holders: Ints) -> Ints:
    """The codes of the inputs that need parsing. A node's whole name needs none, unless names may look like inputs."""
    all_names = "".join(names)
    has_odd_names = ":" in all_names or "^" in all_names
    is_input = np.bincount(input_codes, minlength=len(holders)) > 0
    is_in_doubt = (holders == _NO_NODE) | has_odd_names
    return np.flatnonzero(is_input & is_in_doubt).astype(np.int32)
