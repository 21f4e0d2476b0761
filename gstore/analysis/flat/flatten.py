"""Making the flat body of a signature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gstore.analysis.flat import naming
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import SEE_CHECK, InlinedNode, InlinedOutput
from gstore.analysis.flat.pass_through import PassThroughs
from gstore.analysis.reach import reached_mask
from gstore.core import attr_sets
from gstore.core.arrays import Mask
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.delta import BodyDelta
from gstore.core.errors import InvalidGraphError
from gstore.core.inputs import Input
from gstore.core.patching import patched
from gstore.core.rows import MAIN
from gstore.core.traversal import reachable
from gstore.tf import calls, signatures
from gstore.tf.effects import Effects
from gstore.tf.ops import families
from gstore.tf.parts import PartKind
from gstore.tf.state import State


class FlatBody(NamedTuple):
    """The nodes of a flat view, and how they relate to the stored graph."""

    columns: Columns
    inlined_nodes: list[InlinedNode] | None  # by node id; None if there was no call, so that the nodes are as stored
    tensor: Callable[[Input], Input | None]  # the flat name of a tensor that the signature names, if it has one
    blobs: Blobs


def flat_body(state: State, body: str, key: str | None) -> FlatBody:
    """Return the flat body of the signature `key`. With no key, flatten the whole body but for its saver."""
    columns = state.body(body).columns()
    named = None if key is None else named_by_signature(state, key, columns)
    return flat_part(state, body, named)


def stored_part(state: State, body: str, named: list[Input] | None) -> FlatBody:
    """Return the nodes that `flat_part` would flatten, with their calls left as they are."""
    return _as_stored(needed_columns(state, body, named))


def _as_stored(columns: Columns) -> FlatBody:
    """Wrap stored nodes as a flat body, without inlining anything."""
    return FlatBody(_without_dangling_colocations(columns), None, lambda read: read, Blobs())


def needed_columns(state: State, body: str, named: list[Input] | None) -> Columns:
    """Return the nodes that the tensors `named` need, or with None all but the saver. A function is kept whole."""
    columns = state.body(body).columns()
    if body != MAIN:
        return columns
    is_wanted = ~saver_only(state, columns) if named is None else _upstream_mask(columns, [read.src for read in named])
    return columns if is_wanted.all() else columns.take(np.flatnonzero(is_wanted))


def flat_part(state: State, body: str, named: list[Input] | None) -> FlatBody:
    """Flatten what the main graph's tensors `named` need. With None, flatten the whole body but for its saver."""
    columns = needed_columns(state, body, named)
    if body == MAIN and not calls.may_be_call(state, columns).any():
        return _as_stored(columns)
    return _with_calls_inlined(state, body, columns, named)


def _with_calls_inlined(state: State, body: str, columns: Columns, named: list[Input] | None) -> FlatBody:
    """Inline the calls in `columns`, and keep the nodes that the wanted tensors or any side effects need."""
    expansion = Expansion(state, body, columns)
    pass_throughs = PassThroughs(expansion.nodes, Effects(state))
    outermost = expansion.root.nodes
    if named is not None:
        wanted = [_output(outermost[read.src], read) for read in named]
    else:
        wanted = [InlinedOutput(node, port) for node in outermost.values() for port in _ports_to_keep(node)]
    real = [node for node in expansion.nodes if not node.is_pass_through]
    for node in real:
        pass_throughs.bypass(node)
    roots = [pass_throughs.resolve(output).output.node for output in wanted if _has_value(output)]
    needed = set(reachable(roots + pass_throughs.effects, InlinedNode.sources))
    nodes = [node for node in real if node in needed]
    names = naming.short_names(nodes)

    def tensor(read: Input) -> Input | None:
        """Return the flat name of a stored tensor, or None for a call without results."""
        output = _output(outermost[read.src], read)
        if not _has_value(output):
            return None
        node, port = pass_throughs.resolve(output).output
        return Input(names[node], port)

    return FlatBody(naming.to_columns(nodes, names), nodes, tensor, expansion.blobs)


def _output(node: InlinedNode, read: Input) -> InlinedOutput:
    """Return the output of `node` that an input names. A control input counts as port 0."""
    return InlinedOutput(node, max(read.output_index, 0))


def _has_value(output: InlinedOutput) -> bool:
    """Return False for a call without results, which a signature may name so as to have it run."""
    return not output.node.is_pass_through or bool(output.node.inputs)


def _ports_to_keep(node: InlinedNode) -> range:
    """Return the ports that keep a node in the flat body: all of a pass-through node's, or else the first."""
    return range(len(node.inputs) if node.is_pass_through else 1)


def named_by_signature(state: State, key: str, columns: Columns) -> list[Input]:
    """Return a signature's input and output tensors, sorted. Raise if `columns` lacks the node of one."""
    signature = state.signatures[key]
    infos = [*signature.inputs.values(), *signature.outputs.values()]
    named = sorted({read for info in infos for read in signatures.tensors_of(info)})
    present = columns.positions({read.src for read in named})
    for read in named:
        if read.src not in present:
            problem = f"signature {key!r} names {read.src!r}, which is not there"
            raise InvalidGraphError.of("stale_reference", problem, read.src, advice=SEE_CHECK)
    return named


def _upstream_mask(columns: Columns, names: list[str]) -> Mask:
    """Mark the named nodes and all that they depend on."""
    return reached_mask(columns, columns.positions(names).values(), upstream=True)


def upstream_columns(columns: Columns, names: list[str]) -> Columns:
    """Return the columns of the named nodes and all that they depend on."""
    return columns.take(np.flatnonzero(_upstream_mask(columns, names)))


def saver_only(state: State, columns: Columns) -> Mask:
    """Mark the nodes of the main graph that only its saver needs. Variables and tables belong to the model."""
    occurrences = state.references.occurrences(MAIN)
    named = [occurrence.name for occurrence in occurrences if occurrence.part.kind is PartKind.SAVER]
    if not named:
        return np.zeros(len(columns), bool)
    is_of_model = ~_upstream_mask(columns, named) | columns.is_op(families.VARIABLE | families.TABLE)
    return ~reached_mask(columns, np.flatnonzero(is_of_model).tolist(), upstream=True)


def _without_dangling_colocations(columns: Columns) -> Columns:
    """Remove colocations with nodes that `columns` lacks, since TensorFlow refuses such a graph."""
    colocated = columns.rows(np.flatnonzero(columns.attrs.where(attr_sets.colocations)))
    present = columns.positions({name for row in colocated for name in attr_sets.colocations(row.attrs)})
    changes = BodyDelta()
    for row in colocated:
        targets = attr_sets.colocations(row.attrs)
        if not targets <= present.keys():
            changes.nodes.put(row.id, row, naming.colocated_with(row, sorted(targets & present.keys())))
    return patched(columns, changes, columns.ids) if changes else columns
