"""The answers to a newcomer's first questions about a graph."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gstore.analysis.reach import reached_mask
from gstore.core import attr_sets
from gstore.core.arrays import Mask, pick
from gstore.core.columns import Columns
from gstore.core.rows import MAIN, StandIn
from gstore.core.summaries import summarise
from gstore.formats.kinds import kind_holding
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.signatures import INIT_OP
from gstore.tf.state import State

_SOURCES = families.PLACEHOLDER | {"IteratorGetNext"}
_RUN_FOR_EFFECT = (
    families.ASSIGN | families.TABLE_INITIALIZER | {"NoOp", "Assert", "Save", "SaveV2", "MergeV2Checkpoints"}
)
# Ops that TensorFlow itself adds and often leaves without a consumer.
_LEFT_DANGLING = (
    (families.CONTROL_FLOW - families.EXIT - families.MERGE)
    | families.VARIABLE
    | families.PLACEHOLDER
    | {"Const", "VarIsInitializedOp", "IsVariableInitialized", "ReadVariableOp", "Shape", "ZerosLike"}
)


@dataclass(frozen=True)
class Summary:
    """A body's size and makeup.

    `format` is as in `View.format`. `nodes`, `regular_edges` and `control_edges` are counts, and `constant_bytes` is
    what the Const nodes store. `inputs` and `outputs` are guesses from the graph's structure, and each input has its
    type and shape. `ops`, `devices` and `functions` give the number of nodes for each. `all_ops` counts the ops of the
    functions too, without stand-ins. `loader_functions` are those that only the saver and the init op run.
    """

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
    all_ops: dict[str, int] = field(default_factory=dict)
    loader_functions: tuple[str, ...] = ()


def summarise_body(state: State, body: str) -> Summary:
    """Return the summary of the main graph with its functions, or of one function."""
    graph = state.reader
    columns = graph.body(body).columns()
    control_edges = int(np.count_nonzero(columns.edges.is_control))
    if body == MAIN:
        functions = {name: graph.body(name).columns() for name in graph.functions()}
        is_output = likely_outputs(columns)
    else:
        functions = {}
        is_output = columns.stand_ins == StandIn.RESULT
    input_rows = columns.rows(np.flatnonzero(_is_input(columns)))
    bodies = [columns, *functions.values()]
    return Summary(
        format=kind_holding(graph.parts()),
        nodes=len(columns),
        regular_edges=len(columns.edges) - control_edges,
        control_edges=control_edges,
        inputs={row.name: _type_and_shape(row.attrs) for row in input_rows},
        outputs=tuple(columns.name_column.at(np.flatnonzero(is_output))),
        ops=_ranked(columns.ops.counts()),
        devices=_ranked(columns.devices.counts()),
        functions={name: _count_real_nodes(function) for name, function in functions.items()},
        constant_bytes=sum(map(_constant_bytes, bodies)),
        all_ops=_count_real_ops(bodies),
        loader_functions=_loader_functions(state, columns) if functions else (),
    )


def _is_input(columns: Columns) -> Mask:
    """Mark the nodes that data comes in by: placeholders, iterators, arguments and stand-ins for missing nodes."""
    return columns.is_op(_SOURCES) | np.isin(columns.stand_ins, (StandIn.ARGUMENT, StandIn.MISSING))


def fed_nodes(columns: Columns) -> Mask:
    """Mark the inputs, and the nodes that an input leads to."""
    if "fed" not in columns.memo:
        inputs = np.flatnonzero(_is_input(columns)).tolist()
        columns.memo["fed"] = reached_mask(columns, inputs, upstream=False)
    is_fed: Mask = columns.memo["fed"].astype(bool)
    return is_fed


def likely_outputs(columns: Columns) -> Mask:
    """Mark the nodes that look like the model's outputs, since they compute a value that nothing reads."""
    has_no_consumer = np.bincount(columns.edges.src, minlength=len(columns)) == 0
    is_output: Mask = has_no_consumer & ~columns.is_op(_RUN_FOR_EFFECT | _LEFT_DANGLING)
    is_fed = fed_nodes(columns)
    # What no input reaches, such as a regularizer, is rarely what a model is for.
    return is_output & is_fed if is_fed.any() else is_output


def _count_real_ops(bodies: list[Columns]) -> dict[str, int]:
    """Count the nodes of each op in these bodies, without stand-ins, commonest first."""
    counts: Counter[str] = Counter()
    for columns in bodies:
        counts.update(columns.ops.take(columns.stand_ins == StandIn.NO).counts())
    return _ranked(counts)


def _loader_functions(state: State, columns: Columns) -> tuple[str, ...]:
    """Return the names of the functions that only the saver and the init op call."""
    for_loaders = (Part(PartKind.SAVER), Part(PartKind.SIGNATURE, INIT_OP))
    named = [occurrence.name for occurrence in state.references.occurrences(MAIN) if occurrence.part in for_loaders]
    is_loading = reached_mask(columns, columns.positions(named).values(), upstream=True)
    library = state.library
    called_by_loaders = library.called_from(library.named_by_nodes(columns, is_loading))
    called_by_others = library.called_from(library.named_by_nodes(columns, ~is_loading))
    return tuple(sorted(called_by_loaders - called_by_others))


def _count_real_nodes(columns: Columns) -> int:
    """Count the nodes that are not stand-ins."""
    return int(np.count_nonzero(columns.stand_ins == StandIn.NO))


def _ranked(counts: dict[str, int]) -> dict[str, int]:
    """Sort counts with the commonest first, and ties by name."""
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    return {value: counts[value] for value in ranked}


def _type_and_shape(attrs: bytes) -> str:
    """Return the type and shape that an input node's attributes declare, as text."""
    values = attr_sets.values_of(attrs)
    texts = []
    for key in ("dtype", "T", "output_types", "shape"):
        if key in values:
            texts.append(summarise(values[key]).text)
    return "".join(texts)


def _constant_bytes(columns: Columns) -> int:
    """Return the total size of the values of a body's Const nodes."""
    uses = np.bincount(columns.attrs.codes[columns.is_op({"Const"})])
    total = 0
    for count in set(uses.tolist()) - {0}:
        used_this_often = pick(columns.attrs.values, np.flatnonzero(uses == count))
        total += count * attr_sets.total_size(used_this_often, "value")
    return total
