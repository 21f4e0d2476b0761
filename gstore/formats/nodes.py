"""Reading serialised NodeDefs into a body's columns. Only inputs with a colon become Python objects."""

from collections.abc import Sequence
from functools import cache, partial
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
from gstore.core.system.threads import in_background
from gstore.formats.repairs import Repair, Repairer
from gstore.formats.scan import Fields, scan


class Body(NamedTuple):
    """One body after its repairs, and the repairs that it needed."""

    columns: Columns
    repairs: list[Repair]


class _ParsedInputs(NamedTuple):
    """The inputs of all nodes, each split into a source, an output index and a suffix."""

    sources: Spans  # the names of the nodes that the inputs read
    output_indexes: Ints
    suffixes: DictionaryColumn[str]


def read_body(
    function: str, nodes: Spans, blobs: Blobs, stand_ins: Sequence[StandIn] = (), owners: Ints | None = None
) -> Body:
    """Read serialised nodes into a body, repairing its faults. Without `stand_ins`, every node is a real one.

    With `owners` the nodes are those of several functions, and an input means a node that has the same owner.
    """
    count = len(nodes.sizes)
    report("Reading nodes", 0, count)
    kinds = ints(stand_ins) if stand_ins else np.zeros(count, np.int32)
    fields = scan(nodes)
    report("Reading nodes", count // 2, count)

    with in_background(partial(_inputs_and_codes, fields, in_function=function != MAIN), count) as inputs_and_codes:
        names, ops, devices, attrs = _node_columns(fields, blobs)
    parsed, codes = inputs_and_codes()
    if owners is not None:
        codes = _codes_per_owner(codes, np.concatenate((owners, owners[fields.consumers])))
    name_codes, source_codes = np.split(codes, [count])

    # Find the node that each input reads.
    first_nodes = _first_node_by_code(len(codes), name_codes, kinds)
    sources = first_nodes[source_codes]
    first_of_name = first_nodes[name_codes]
    shadowed = _shadowed_arguments(name_codes, kinds)
    if shadowed:
        names = names.replaced({at: inputs.ARGUMENT_PREFIX + names[at] for at in shadowed})
        first_of_name[shadowed] = shadowed
        shadowed_index = inverse(name_codes[shadowed], len(codes))[source_codes]  # for each input
        reads_argument = (shadowed_index != ABSENT) & _has_argument_syntax(parsed)
        sources[reads_argument] = ints(shadowed)[shadowed_index[reads_argument]]

    # A source that is no node gets a position past the last node, where the repairer adds its stand-in.
    missing = numbering()
    dangling = np.flatnonzero(sources == ABSENT)
    sources[dangling] = [count + missing[name] for name in parsed.sources.take(dangling).texts()]
    limits.check_texts([*missing, *parsed.suffixes.values], "input")

    @cache
    def used_names() -> set[str]:
        """Return every name that a node has or that an input reads."""
        return set(fields.names.plus(parsed.sources).texts())

    edges = Edges(fields.consumers, np.zeros_like(sources), sources, parsed.output_indexes, parsed.suffixes)
    columns = Columns(np.arange(count, dtype=np.int32), names, ops, devices, attrs, kinds, edges)
    repairer = Repairer(function, lambda name: name in used_names(), missing)
    return Body(repairer.repaired(columns, first_of_name), repairer.repairs)


def _node_columns(
    fields: Fields, blobs: Blobs
) -> tuple[NodeNames, DictionaryColumn[str], DictionaryColumn[str], DictionaryColumn[bytes]]:
    """Return the nodes' names, ops, devices and attribute sets, checked against the store's limits."""
    names = NodeNames.copied_from(fields.names)
    ops = _labels(fields.ops, "op")
    devices = _labels(fields.devices, "device")
    attrs = DictionaryColumn([attr_sets.from_wire(rest, blobs) for rest in fields.rests.values], fields.rests.codes)
    return names, ops, devices, attrs


def _labels(spans: Spans, what: str) -> DictionaryColumn[str]:
    """Return the nodes' ops or devices as a column of checked texts. `what` names them in a message."""
    encoded = spans.dictionary_encoded()
    texts = [label.decode() for label in encoded.values]
    limits.check_texts(texts, what)
    return DictionaryColumn(texts, encoded.codes)


def _inputs_and_codes(fields: Fields, in_function: bool) -> tuple[_ParsedInputs, Ints]:
    """Return the parsed inputs, and a code for each node's name and then each input's source. Equal texts share one."""
    parsed = _parse_inputs(fields.inputs, in_function)
    return parsed, fields.names.plus(parsed.sources).first_equals()


def _parse_inputs(texts: Spans, in_function: bool) -> _ParsedInputs:
    """Split each input's text into its source, output index and suffix.

    An input without a colon is just a name, perhaps after a ^. The others are parsed, each distinct one once.
    """
    first_bytes = np.frombuffer(texts.data or b"\0", np.uint8).take(texts.starts, mode="clip")
    has_caret = (first_bytes == ord("^")) & (texts.sizes > 0)
    output_indexes = np.where(has_caret, np.int32(inputs.CONTROL), np.int32(0))
    sizes = texts.sizes - has_caret
    suffix_codes = np.zeros(len(sizes), np.int32)

    with_colon = np.flatnonzero(texts.containing(b":"))
    distinct = DictionaryColumn.of(texts.take(with_colon).texts())
    parsed = [inputs.parse(text, in_function) for text in distinct.values]
    suffixes = DictionaryColumn.of(["", *(each.suffix for each in parsed)])
    output_indexes[with_colon] = ints(each.output_index for each in parsed)[distinct.codes]
    sizes[with_colon] = ints(len(each.src.encode()) for each in parsed)[distinct.codes]
    suffix_codes[with_colon] = suffixes.codes[1:][distinct.codes]

    starts = texts.starts + (output_indexes == inputs.CONTROL)
    return _ParsedInputs(
        Spans(texts.data, starts, sizes), output_indexes, DictionaryColumn(suffixes.values, suffix_codes)
    )


def _codes_per_owner(codes: Ints, owners: Ints) -> Ints:
    """Return new codes, which are equal only where both the old code and the owner are."""
    _, apart = np.unique(owners.astype(np.int64) * len(codes) + codes, return_inverse=True)
    return apart.astype(np.int32)


def _first_node_by_code(text_count: int, name_codes: Ints, stand_ins: Ints) -> Ints:
    """Return, for each text's code, the position of the first node of that name, or ABSENT.

    A real node comes before any stand-in.
    """
    first_nodes = np.full(text_count, ABSENT, np.int32)
    every_node = np.arange(len(name_codes))
    real_nodes = np.flatnonzero(stand_ins == StandIn.NO)
    for positions in (every_node, real_nodes):
        backwards = positions[::-1]  # the last assignment wins
        first_nodes[name_codes[backwards]] = backwards
    return first_nodes


def _shadowed_arguments(name_codes: Ints, stand_ins: Ints) -> list[int]:
    """Return the position of each argument that shares its name with a node, which TensorFlow allows."""
    is_argument = stand_ins == StandIn.ARGUMENT
    if not is_argument.any():
        return []
    taken = set(name_codes[~is_argument].tolist())
    by_name = {name_codes.item(at): at for at in np.flatnonzero(is_argument).tolist()}
    return [at for code, at in by_name.items() if code in taken]


def _has_argument_syntax(parsed: _ParsedInputs) -> Mask:
    """Return a mask of the inputs that are written as a function's argument is: with no ^ and no output name."""
    names_an_output = parsed.suffixes.where(lambda suffix: inputs.Input("", 0, suffix).names_an_output)
    has_syntax: Mask = (parsed.output_indexes != inputs.CONTROL) & ~names_an_output
    return has_syntax
