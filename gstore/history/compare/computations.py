"""What a model computes, as flat bodies that can be matched: its signatures, init op, branches and loops."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.analysis.flat.flatten import flat_part, needed_columns, stored_part
from gstore.analysis.flat.inlined import CallInstance
from gstore.analysis.flat.size import is_cheap_to_inline
from gstore.analysis.flat.state import FlatState, flattened
from gstore.core import inputs
from gstore.core.attr_sets import with_attrs
from gstore.core.columns import Columns
from gstore.core.delta import BodyDelta
from gstore.core.errors import FormatError, InvalidGraphError, StoreError
from gstore.core.inputs import Input
from gstore.core.patching import patched
from gstore.core.rows import MAIN, NodeRow
from gstore.history.compare.checkpoint_digests import significant_values
from gstore.history.compare.fingerprints import Fingerprints
from gstore.tf import assets, signatures
from gstore.tf.collections import INIT_OPS
from gstore.tf.ops import families
from gstore.tf.parts import PartKind
from gstore.tf.state import State, StoredNode
from gstore.tf.variables.discovery import ModelVariable


class EntryPoint(NamedTuple):
    """Where a computation starts: at a signature, at some nodes of the main graph, or else at a whole body."""

    body: str = MAIN
    signature: str | None = None
    roots: tuple[str, ...] = ()


class NodeOutput(NamedTuple):
    """One output of a node in a computation."""

    node: int  # its position
    port: int


def init_entry(state: State) -> EntryPoint | None:
    """Return the entry point of what a loader runs before it serves, or None if there is nothing."""
    if signatures.INIT_OP in state.signatures:
        return EntryPoint(signature=signatures.INIT_OP)
    occurrences = state.references.occurrences(MAIN)
    in_collections = (each for each in occurrences if each.part.kind is PartKind.COLLECTION)
    roots = [each.name for each in in_collections if each.part.name in INIT_OPS]
    present = state.body(MAIN).named(roots)
    return EntryPoint(roots=tuple(sorted(row.name for row in present))) if present else None


def inlined(state: State, entry: EntryPoint) -> FlatState | None:
    """Return the flat state of an entry point, with its calls inlined.

    Return None if they cannot be inlined, as when they are recursive or an op is unknown, or if they nest so that
    inlining would multiply the nodes.
    """
    try:
        if state.library and not _is_cheap(state, entry):
            return None
        if entry.roots:
            return FlatState(state.stored, MAIN, None, flat_part(state, MAIN, _entry_tensors(state, entry)))
        if entry.body == MAIN and entry.signature is None and state.signatures.served:
            return FlatState(state.stored, MAIN, None)
        return flattened(state, entry.body, entry.signature)
    except (InvalidGraphError, FormatError):
        return None
    except StoreError as error:
        if error.kind != "limit":
            raise
        return None


def _is_cheap(state: State, entry: EntryPoint) -> bool:
    """Return whether inlining the calls under an entry point is cheap."""
    return is_cheap_to_inline(state, needed_columns(state, entry.body, _entry_tensors(state, entry)))


def as_stored(state: State, entry: EntryPoint) -> FlatState:
    """Return the nodes that an entry point needs as a flat state, with their calls left as they are."""
    part = stored_part(state, entry.body, _entry_tensors(state, entry))
    return FlatState(state.stored, entry.body, entry.signature, part)


def _entry_tensors(state: State, entry: EntryPoint) -> list[Input] | None:
    """Return the tensors that an entry point names, or None if it stands for a whole body."""
    if entry.signature is None:
        return [Input(name, 0) for name in entry.roots] or None
    signature = state.signatures[entry.signature]
    infos = [*signature.inputs.values(), *signature.outputs.values()]
    return [read for info in infos for read in signatures.tensors_of(info)]


class Computation:
    """The flat body that runs from one entry point. Nodes are given by their positions in `columns`."""

    def __init__(self, flat: FlatState, entry: EntryPoint) -> None:
        self.flat = flat
        self.entry = entry
        self.signature = flat.signatures[entry.signature] if entry.signature else proto.SignatureDef()
        self.columns = self._with_asset_names(flat.body(MAIN).columns())
        self.inputs = self._tensors(self.signature.inputs.items())
        self.outputs = self._tensors(self.signature.outputs.items())
        self._calls: dict[CallInstance, list[StoredNode]] = {}  # the calls that lead to each instance

    def origin(self, node: int) -> StoredNode:
        """Return the stored node that a flat node comes from."""
        return self.flat.origin(MAIN, self.columns.row(node))

    def call_path(self, node: int) -> list[StoredNode]:
        """Return the calls that lead to a node, outermost first, and then the stored node itself."""
        if self.flat.inlined_nodes is None:
            return [self.origin(node)]
        inlined_node = self.flat.inlined_nodes[self.columns.ids.item(node)]
        instance = inlined_node.instance
        if instance not in self._calls:
            self._calls[instance] = [StoredNode(call.instance.function, call.row) for call in instance.callers()]
        return [*self._calls[instance], StoredNode(instance.function, inlined_node.row)]

    @cached_property
    def resources(self) -> dict[str, int]:
        """The positions of the main graph's variables and tables, which all signatures share, by their stored names."""
        nodes = np.flatnonzero(self.columns.is_op(families.VARIABLE | families.TABLE)).tolist()
        origins = {node: self.origin(node) for node in nodes}
        return {origin.row.name: node for node, origin in origins.items() if origin.body == MAIN}

    @cached_property
    def variables(self) -> dict[int, ModelVariable]:
        """The saved variable of each handle, by the handle's position."""
        found = {node: self.flat.variables.of_handle(name) for name, node in self.resources.items()}
        return {node: variable for node, variable in found.items() if variable and variable.keys}

    def slice_start(self, handle: int) -> tuple[int, ...]:
        """Return the offsets at which a handle's slice of a partitioned variable starts."""
        name = self.origin(handle).row.name
        return next((claim.offsets for claim in self.variables[handle].claims if claim.node == name), ())

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """The fingerprints of the nodes, with the variables' values and the keys of the signature's inputs."""
        stored = self.flat.stored
        values: dict[int, Hashable] = {}
        for node, variable in self.variables.items():
            values[node] = significant_values(stored, variable), self.slice_start(node)
        roles: dict[int, Hashable] = {}
        for key, tensors in self.inputs.items():
            roles |= {tensor.node: (key, number) for number, tensor in enumerate(tensors)}
        return Fingerprints(self.flat, self.columns, values, roles)

    def _tensors(self, infos: Iterable[tuple[str, proto.TensorInfo]]) -> dict[str, list[NodeOutput]]:
        """Return the node outputs that each of a signature's keys stands for, sorted by key."""
        reads = {key: signatures.tensors_of(info) for key, info in infos}
        positions = self.columns.positions({read.src for each in reads.values() for read in each})
        return {
            key: [NodeOutput(positions[read.src], read.output_index) for read in reads[key] if read.src in positions]
            for key in sorted(reads)
        }

    def _with_asset_names(self, columns: Columns) -> Columns:
        """Return the columns with each asset node's value replaced by the name of its file.

        A loader feeds an asset's path, so the path that the node was exported with means nothing.
        """
        files = {inputs.parse(each.tensor_info.name).src: each.filename for each in assets.listed(self.flat.stored)}
        if not files or self.entry.body != MAIN:
            return columns
        changes = BodyDelta()
        for name, node in columns.positions(files).items():
            row: NodeRow = columns.row(node)
            file = proto.AttrValue(s=files[name].encode()).SerializeToString()
            changes.nodes.put(row.id, row, with_attrs(row, {"value": None, "asset": file}))
        return replace(patched(columns, changes, columns.ids), memo={})
