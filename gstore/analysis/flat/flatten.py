"""Making the flat body of a signature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gstore.analysis.flat import naming
from gstore.analysis.flat.expand import Expansion
from gstore.analysis.flat.inlined import SEE_CHECK, InlinedNode, InlinedOutput
from gstore.analysis.flat.pass_through import Plumbing, reached
from gstore.analysis.reach import Closure
from gstore.core import attr_sets
from gstore.core.arrays import Mask
from gstore.core.blobs import Blobs
from gstore.core.columns import Columns
from gstore.core.delta import BodyDelta
from gstore.core.errors import InvalidGraphError
from gstore.core.inputs import Input
from gstore.core.patching import patched
from gstore.core.rows import MAIN
from gstore.tf import calls, signatures
from gstore.tf.effects import Effects
from gstore.tf.ops import families
from gstore.tf.parts import PartKind
from gstore.tf.state import State


class FlatBody(NamedTuple):
    """`copies` lists where each node came from, by its id. It is None if there was no call, and nodes are as stored."""

    columns: Columns
    copies: list[InlinedNode] | None
    tensor: Callable[[Input], Input | None]  # the flat name of a tensor that the signature names, if it has one
    blobs: Blobs


def flat_body(state: State, body: str, key: str | None) -> FlatBody:
    """What a signature computes. With no key, a whole body but for its saver."""
    columns = state.body(body).columns()
    return flat_part(state, body, None if key is None else named_by_signature(state, key, columns))


def stored_part(state: State, body: str, named: list[Input] | None) -> FlatBody:
    """As `flat_part`, with the calls left as they are."""
    return FlatBody(_without_outer_colocations(_needed(state, body, named)), None, lambda read: read, Blobs())


def _needed(state: State, body: str, named: list[Input] | None) -> Columns:
    columns = state.body(body).columns()
    if body != MAIN:
        return columns
    is_wanted = ~saver_only(state, columns) if named is None else _upstream(columns, [read.src for read in named])
    return columns if is_wanted.all() else columns.take(np.flatnonzero(is_wanted))


def flat_part(state: State, body: str, named: list[Input] | None) -> FlatBody:
    """What some tensors of the main graph need. With None, a whole body but for its saver."""
    columns = _needed(state, body, named)
    if body == MAIN and not calls.may_be_call(state, columns).any():
        return FlatBody(_without_outer_colocations(columns), None, lambda read: read, Blobs())

    expansion = Expansion(state, body, columns)
    plumbing = Plumbing(expansion.copies, Effects(state))
    outermost = expansion.root.nodes
    if named is not None:
        wanted = [_output(outermost[read.src], read) for read in named]
    else:
        wanted = [InlinedOutput(copy, port) for copy in outermost.values() for port in _ports_to_keep(copy)]
    real = [copy for copy in expansion.copies if not copy.is_pass_through]
    for copy in real:
        plumbing.bypass(copy)
    roots = [plumbing.passed(output).output.node for output in wanted if _gives(output)]
    needed = reached(roots + plumbing.effects, InlinedNode.sources)
    copies = [copy for copy in real if copy in needed]
    names = naming.short_names(copies)

    def tensor(read: Input) -> Input | None:
        output = _output(outermost[read.src], read)
        if not _gives(output):
            return None
        copy, port = plumbing.passed(output).output
        return Input(names[copy], port)

    return FlatBody(naming.to_columns(copies, names), copies, tensor, expansion.blobs)


def _output(copy: InlinedNode, read: Input) -> InlinedOutput:
    return InlinedOutput(copy, max(read.output_index, 0))


def _gives(output: InlinedOutput) -> bool:
    """False for a call without results, which a signature may name so as to have it run."""
    return not output.node.is_pass_through or bool(output.node.inputs)


def _ports_to_keep(copy: InlinedNode) -> range:
    return range(len(copy.inputs) if copy.is_pass_through else 1)


def named_by_signature(state: State, key: str, columns: Columns) -> list[Input]:
    signature = state.signatures[key]
    infos = [*signature.inputs.values(), *signature.outputs.values()]
    named = sorted({read for info in infos for read in signatures.tensors_of(info)})
    present = columns.positions({read.src for read in named})
    for read in named:
        if read.src not in present:
            problem = f"signature {key!r} names {read.src!r}, which is not there"
            raise InvalidGraphError.of("stale_reference", problem, read.src, advice=SEE_CHECK)
    return named


def _upstream(columns: Columns, names: list[str]) -> Mask:
    closure = Closure(columns, upstream=True)
    closure.add(columns.positions(names).values())
    return closure.mask


def upstream_columns(columns: Columns, names: list[str]) -> Columns:
    """These nodes and all that they depend on."""
    return columns.take(np.flatnonzero(_upstream(columns, names)))


def saver_only(state: State, columns: Columns) -> Mask:
    """The nodes of the main graph that only its saver needs. Variables and tables are the model's."""
    named = [
        occurrence.name for occurrence in state.references.occurrences(MAIN) if occurrence.part.kind is PartKind.SAVER
    ]
    if not named:
        return np.zeros(len(columns), bool)
    is_others = ~_upstream(columns, named) | columns.is_op(families.VARIABLE | families.TABLE)
    needed = Closure(columns, upstream=True)
    needed.add(np.flatnonzero(is_others).tolist())
    return ~needed.mask


def _without_outer_colocations(columns: Columns) -> Columns:
    """TensorFlow refuses a graph that is colocated with a node it lacks."""
    holders = columns.rows(np.flatnonzero(columns.attrs.where(attr_sets.colocations)))
    present = columns.positions({name for row in holders for name in attr_sets.colocations(row.attrs)})
    changes = BodyDelta()
    for row in holders:
        targets = attr_sets.colocations(row.attrs)
        if not targets <= present.keys():
            changes.nodes.put(row.id, row, naming.colocated_with(row, sorted(targets & present.keys())))
    return patched(columns, changes, columns.ids) if changes else columns
