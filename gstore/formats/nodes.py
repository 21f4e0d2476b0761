"""Serialised NodeDefs as a body's columns. Of all the inputs, only those with a colon become Python objects."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gstore.core import attr_sets, inputs, limits
from gstore.core.arrays import ABSENT, DictionaryColumn, Ints, Mask, ints, inverse, numbering
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns, Edges
from gstore.core.names import NodeNames
from gstore.core.reporting import report
from gstore.core.rows import MAIN, StandIn
from gstore.core.spans import Spans
from gstore.core.system.threads import alongside
from gstore.formats.repairs import Repair, Repairer
from gstore.formats.scan import Fields, scan


class Body(NamedTuple):
    """One body after its repairs, and the repairs that it took."""

    columns: Columns
    repairs: list[Repair]


class _Reads(NamedTuple):
    """Every input, parsed."""

    sources: Spans  # the names that they read
    output_indexes: Ints
    spellings: DictionaryColumn[str]


def read_body(
    function: str, nodes: Spans, blobs: Blobs, stand_ins: Sequence[StandIn] = (), owners: Ints | None = None
) -> Body:
    """Read the nodes as the file lists them, faults and all. Without `stand_ins`, every node is a real one.

    With `owners` the nodes are those of several functions, and an input means a node that has the same owner.
    """
    count = len(nodes.sizes)
    report("Reading nodes", 0, count)
    kinds = ints(stand_ins) if stand_ins else np.zeros(count, np.int32)
    fields = scan(nodes)
    reads = _parse(fields.inputs, in_function=function != MAIN)
    report("Reading nodes", count // 2, count)
    with alongside(fields.names.plus(reads.sources).first_equals, count) as first_equals:
        names, ops, devices, attrs = _describe(fields, blobs)
    codes = first_equals()
    if owners is not None:
        codes = _kept_apart(codes, np.concatenate((owners, owners[fields.consumers])))
    name_codes, source_codes = np.split(codes, [count])

    holders = _holders(len(codes), name_codes, kinds)
    sources = holders[source_codes]
    first_of_name = holders[name_codes]
    if shadowed := _shadowed_arguments(name_codes, kinds):
        for at in shadowed:
            names[at] = inputs.ARGUMENT_PREFIX + names[at]
        first_of_name[shadowed] = shadowed
        namesakes = inverse(name_codes[shadowed], len(codes))[source_codes]  # of each input, among `shadowed`
        reads_argument = (namesakes != ABSENT) & _is_spelled_as_an_argument(reads)
        sources[reads_argument] = ints(shadowed)[namesakes[reads_argument]]
    missing = numbering()
    dangling = np.flatnonzero(sources == ABSENT)
    sources[dangling] = [count + missing[name] for name in reads.sources.take(dangling).texts()]
    limits.check_texts([*missing, *reads.spellings.values], "input")

    @cache
    def used_names() -> set[str]:
        return set(fields.names.plus(reads.sources).texts())

    edges = Edges(fields.consumers, np.zeros_like(sources), sources, reads.output_indexes, reads.spellings)
    columns = Columns(np.arange(count, dtype=np.int32), NodeNames.of(names), ops, devices, attrs, kinds, edges)
    repairer = Repairer(function, lambda name: name in used_names(), missing)
    return Body(repairer.repaired(columns, first_of_name), repairer.repairs)


def _describe(
    fields: Fields, blobs: Blobs
) -> tuple[list[str], DictionaryColumn[str], DictionaryColumn[str], DictionaryColumn[bytes]]:
    """The nodes' names, ops, devices and attribute sets."""
    names = fields.names.texts()
    encoded_ops = fields.ops.coded()
    ops = DictionaryColumn([op.decode() for op in encoded_ops.values], encoded_ops.codes)
    tails = fields.tails
    devices = DictionaryColumn.of(tail.device.decode() for tail in tails.values).take(tails.codes)
    limits.check_texts(names, "node name")
    limits.check_texts(ops.values, "op")
    limits.check_texts(devices.values, "device")
    rests = DictionaryColumn.of(tail.rest for tail in tails.values).take(tails.codes)
    return (
        names,
        ops,
        devices,
        DictionaryColumn([attr_sets.from_wire(rest, blobs) for rest in rests.values], rests.codes),
    )


def _parse(texts: Spans, in_function: bool) -> _Reads:
    """An input without a colon is a name, perhaps after a ^. The others are parsed, each distinct one once."""
    first_bytes = np.frombuffer(texts.data or b"\0", np.uint8).take(texts.starts, mode="clip")
    has_caret = (first_bytes == ord("^")) & (texts.sizes > 0)
    output_indexes = np.where(has_caret, np.int32(inputs.CONTROL), np.int32(0))
    sizes = texts.sizes - has_caret
    spelling_codes = np.zeros(len(sizes), np.int32)

    with_colon = np.flatnonzero(texts.holding(b":"))
    distinct = DictionaryColumn.of(texts.take(with_colon).texts())
    reads = [inputs.parse(text, in_function) for text in distinct.values]
    spellings = DictionaryColumn.of(["", *(read.suffix for read in reads)])
    output_indexes[with_colon] = ints(read.output_index for read in reads)[distinct.codes]
    sizes[with_colon] = ints(len(read.src.encode()) for read in reads)[distinct.codes]
    spelling_codes[with_colon] = spellings.codes[1:][distinct.codes]

    starts = texts.starts + (output_indexes == inputs.CONTROL)
    return _Reads(Spans(texts.data, starts, sizes), output_indexes, DictionaryColumn(spellings.values, spelling_codes))


def _kept_apart(codes: Ints, owners: Ints) -> Ints:
    """New codes, which are equal where both the code and the owner are."""
    _, apart = np.unique(owners.astype(np.int64) * len(codes) + codes, return_inverse=True)
    return apart.astype(np.int32)


def _holders(text_count: int, name_codes: Ints, stand_ins: Ints) -> Ints:
    """For each text, the position of the first node of that name. A real node comes before any stand-in."""
    holders = np.full(text_count, ABSENT, np.int32)
    every_node = np.arange(len(name_codes))
    real_nodes = np.flatnonzero(stand_ins == StandIn.NO)
    for positions in (every_node, real_nodes):
        backwards = positions[::-1]  # the last assignment wins
        holders[name_codes[backwards]] = backwards
    return holders


def _shadowed_arguments(name_codes: Ints, stand_ins: Ints) -> list[int]:
    """The position of each argument that shares its name with a node, which TensorFlow allows."""
    is_argument = stand_ins == StandIn.ARGUMENT
    if not is_argument.any():
        return []
    taken = set(name_codes[~is_argument].tolist())
    by_name = {name_codes.item(at): at for at in np.flatnonzero(is_argument).tolist()}
    return [at for code, at in by_name.items() if code in taken]


def _is_spelled_as_an_argument(reads: _Reads) -> Mask:
    names_an_output = reads.spellings.where(lambda spelling: inputs.Input("", 0, spelling).names_an_output)
    is_so: Mask = (reads.output_indexes != inputs.CONTROL) & ~names_an_output
    return is_so
