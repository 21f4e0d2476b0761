"""A body laid out for inference, which may go through it many times."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gstore.analysis.cycles import is_back_edge
from gstore.analysis.order import topological_order
from gstore.analysis.shapes.kinds import MOST_OUTPUTS, Kind
from gstore.core.arrays import DictionaryColumn, Ints, compact_ints, group_starts, ints, pick
from gstore.core.columns import Columns, Edges
from gstore.core.inputs import Input
from gstore.core.rows import MAIN, StandIn

NO_PORT = MOST_OUTPUTS  # a port past the outputs of any node, so its shape is unknown


class Plan(NamedTuple):
    """A body's nodes in topological order, with their kinds and regular inputs in flat arrays.

    Node `i` reads the ports `ports[starts[i] : starts[i + 1]]` of the nodes at the same places in `sources`. All nodes
    are given by position.
    """

    body: str
    columns: Columns
    kinds: list[Kind]  # by position
    order: Sequence[int]
    starts: Sequence[int]
    sources: Sequence[int]
    ports: Sequence[int]
    arguments: list[int]
    results: list[int]
    has_loops: bool

    def sources_of(self, node: int) -> Sequence[int]:
        """Return the positions of the nodes that a node's regular inputs read."""
        return self.sources[self.starts[node] : self.starts[node + 1]]

    def readers_of(self, node: int) -> list[int]:
        """Return the position of the consumer of each regular edge out of a node."""
        edges = self.columns.edges.take(self.columns.edges_out_of(ints([node])))
        readers: list[int] = edges.dst[~edges.is_control].tolist()
        return readers


def plan(body: str, columns: Columns, kind_of: Callable[[str, bytes], Kind]) -> Plan:
    """Lay out a body for inference. `kind_of` is called once for each distinct op and attributes."""
    # Number the distinct pairs of op and attributes, so as to look up each kind once.
    pairs = columns.ops.codes.astype(np.int64) * len(columns.attrs.values) + columns.attrs.codes
    _, firsts, codes = np.unique(pairs, return_index=True, return_inverse=True)
    distinct = list(map(kind_of, columns.ops.take(firsts).tolist(), columns.attrs.take(firsts).tolist()))
    kinds = DictionaryColumn(distinct, codes.astype(np.int32)).tolist()

    edges = columns.edges.take(~columns.edges.is_control)
    is_back = is_back_edge(columns, edges.src, edges.dst)
    is_sorted = bool(np.all((edges.src < edges.dst) | is_back))
    order = np.arange(len(columns)) if is_sorted else topological_order(columns, ignore_cycles=True)
    is_result = (columns.stand_ins == StandIn.RESULT) & columns.is_op({"_Retval"})
    ports = edges.output_index if body == MAIN else _ports_in_function(columns, edges, kinds)
    return Plan(
        body,
        columns,
        kinds,
        order=compact_ints(order),
        starts=compact_ints(group_starts(edges.dst, len(columns))),
        sources=compact_ints(edges.src),
        ports=compact_ints(ports),
        arguments=_by_index(np.flatnonzero(columns.stand_ins == StandIn.ARGUMENT).tolist(), kinds),
        results=_by_index(np.flatnonzero(is_result).tolist(), kinds),
        has_loops=bool(is_back.any()),
    )


def _by_index(stand_ins: list[int], kinds: list[Kind]) -> list[int]:
    """Sort arguments or results by their `index` attribute, since sorting a body moves their rows too."""
    indexed = [node for node in stand_ins if "index" in kinds[node].attrs]
    return sorted(indexed, key=lambda node: kinds[node].attrs["index"].i)


def _ports_in_function(columns: Columns, edges: Edges, kinds: list[Kind]) -> Ints:
    """Return the port that each edge of a function reads, where inputs name outputs as in "node:output:0"."""
    stand_ins = columns.stand_ins.tolist()
    real_kinds = [None if stand_in else kind for kind, stand_in in zip(kinds, stand_ins, strict=True)]
    sources = pick(real_kinds, edges.src)
    return ints(map(cache(_port), sources, edges.output_index.tolist(), edges.suffix.tolist()))


def _port(source: Kind | None, index: int, suffix: str) -> int:
    """Return the port that an input in a function reads. `source` is None for a stand-in."""
    if source is None or not Input("", index, suffix).names_an_output:
        return index
    output, _, _ = suffix[1:].partition(":")
    port = source.outputs.port(output, index) if source.outputs else None
    return NO_PORT if port is None else min(port, NO_PORT)
