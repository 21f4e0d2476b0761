"""The answers to a newcomer's first questions about a graph."""

from dataclasses import dataclass

import numpy as np

from gstore.analysis.reach import Closure
from gstore.core import attr_sets
from gstore.core.columns import Coded, Columns, pick
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, StandIn
from gstore.core.summaries import summarise
from gstore.formats.assemble import Contents
from gstore.tf.ops import families

# Ops that end a chain for their effect, or are left dangling by TensorFlow's own plumbing.
_NEVER_OUTPUTS = families.ASSIGN | families.TABLE_INITIALIZER | families.CONTROL_FLOW - families.EXIT - families.MERGE
_NEVER_OUTPUTS |= (
    families.VARIABLE | families.PLACEHOLDER | {"Const", "NoOp", "Assert", "Save", "SaveV2", "VarIsInitializedOp"}
)
_NEVER_OUTPUTS |= {"IsVariableInitialized", "ReadVariableOp", "Shape", "ZerosLike", "MergeV2Checkpoints"}
_SOURCES = families.PLACEHOLDER | {"IteratorGetNext"}


@dataclass(frozen=True)
class Summary:
    """`inputs` and `outputs` are guesses from the graph's shape. `constant_bytes` is what the Const nodes store."""

    format: str
    nodes: int
    regular_edges: int
    control_edges: int
    inputs: dict[str, str]  # with the type and shape of each
    outputs: tuple[str, ...]
    ops: dict[str, int]
    devices: dict[str, int]
    functions: dict[str, int]  # with the nodes in each
    constant_bytes: int


def summarise_body(graph: GraphReader, body: str) -> Summary:
    table = graph.body(body).columns()
    functions = {name: graph.body(name).columns() for name in graph.functions()} if body == MAIN else {}
    controls = int(np.count_nonzero(table.edges.is_control))
    is_input = table.is_op(_SOURCES) | np.isin(table.stand_ins, (StandIn.ARGUMENT, StandIn.MISSING))
    is_output = (np.bincount(table.edges.src, minlength=len(table)) == 0) & ~table.is_op(_NEVER_OUTPUTS)
    if is_input.any():  # what no input reaches, such as a regularizer, is rarely what a model is for
        fed = Closure(table, upstream=False)
        fed.add(np.flatnonzero(is_input).tolist())
        is_output &= fed.mask
    return Summary(
        format=Contents.of(graph).kind,
        nodes=len(table),
        regular_edges=len(table.edges) - controls,
        control_edges=controls,
        inputs={row.name: _type_and_shape(row.attrs) for row in table.rows(np.flatnonzero(is_input))},
        outputs=tuple(pick(table.names, np.flatnonzero(table.stand_ins == StandIn.RESULT if body else is_output))),
        ops=_counts(table.ops),
        devices=_counts(table.devices),
        functions={name: int(np.count_nonzero(each.stand_ins == StandIn.NO)) for name, each in functions.items()},
        constant_bytes=sum(map(_constant_bytes, (table, *functions.values()))),
    )


def _counts(column: Coded[str]) -> dict[str, int]:
    column = column.compact()
    counts = zip(column.values, np.bincount(column.codes).tolist(), strict=True)
    return dict(sorted(counts, key=lambda entry: (-entry[1], entry[0])))


def _type_and_shape(attrs: bytes) -> str:
    values = attr_sets.values_of(attrs)
    return "".join(summarise(values[key])[1] for key in ("dtype", "T", "output_types", "shape") if key in values)


def _constant_bytes(table: Columns) -> int:
    constants = table.attrs.take(table.is_op({"Const"})).compact()
    values = (attr_sets.decode(attrs).values.get("value", b"") for attrs in constants.values)
    sizes = [value.size if isinstance(value, attr_sets.Large) else len(value) for value in values]
    return int(np.array(sizes, np.int64)[constants.codes].sum())
