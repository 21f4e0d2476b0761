"""What a model runs, as flat bodies that can be paired: its signatures, its init op, and their branches and loops."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.analysis.flat.flatten import flat_part, stored_part
from gstore.analysis.flat.state import FlatState, flattened
from gstore.core import inputs
from gstore.core.attr_sets import with_attrs
from gstore.core.columns import Columns
from gstore.core.delta import BodyDelta
from gstore.core.errors import FormatError, InvalidGraphError, StoreError
from gstore.core.inputs import Input
from gstore.core.patching import patched
from gstore.core.rows import MAIN, NodeRow
from gstore.history.compare.checkpoint_digests import values_of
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
    node: int  # its position
    port: int


def init_entry(state: State) -> EntryPoint | None:
    """What a loader runs before it serves."""
    if signatures.INIT_OP in state.signatures:
        return EntryPoint(signature=signatures.INIT_OP)
    occurrences = state.references.occurrences(MAIN)
    roots = [each.name for each in occurrences if each.part.kind is PartKind.COLLECTION and each.part.name in INIT_OPS]
    present = state.body(MAIN).named(roots)
    return EntryPoint(roots=tuple(sorted(row.name for row in present))) if present else None


def inlined(state: State, entry: EntryPoint) -> FlatState | None:
    """None if the calls cannot be inlined, as when they are recursive or too many, or an op is unknown."""
    try:
        if entry.roots:
            return FlatState(state.stored, MAIN, None, flat_part(state, MAIN, _named(state, entry)))
        if entry.body == MAIN and entry.signature is None and state.signatures.served:
            return FlatState(state.stored, MAIN, None)
        return flattened(state, entry.body, entry.signature)
    except (InvalidGraphError, FormatError):
        return None
    except StoreError as error:
        if error.kind != "limit":
            raise
        return None


def as_stored(state: State, entry: EntryPoint) -> FlatState:
    return FlatState(state.stored, entry.body, entry.signature, stored_part(state, entry.body, _named(state, entry)))


def _named(state: State, entry: EntryPoint) -> list[Input] | None:
    if entry.signature is None:
        return [Input(name, 0) for name in entry.roots] or None
    signature = state.signatures[entry.signature]
    infos = [*signature.inputs.values(), *signature.outputs.values()]
    return [read for info in infos for read in signatures.tensors_of(info)]


class Computation:
    """One flat body. Nodes are given by their positions in `columns`."""

    def __init__(self, flat: FlatState, entry: EntryPoint) -> None:
        self.flat = flat
        self.entry = entry
        self.signature = flat.signatures[entry.signature] if entry.signature else proto.SignatureDef()
        self.columns = self._with_asset_names(flat.body(MAIN).columns())
        self.inputs = self._tensors(self.signature.inputs.items())
        self.outputs = self._tensors(self.signature.outputs.items())

    def origin(self, node: int) -> StoredNode:
        return self.flat.origin(MAIN, self.columns.row(node))

    def call_path(self, node: int) -> list[StoredNode]:
        """The calls that lead to a node, outermost first, and then the node."""
        if self.flat.inlined_nodes is None:
            return [self.origin(node)]
        copy = self.flat.inlined_nodes[self.columns.ids[node]]
        return [StoredNode(each.run.function, each.row) for each in (*copy.run.callers(), copy)]

    @cached_property
    def resources(self) -> dict[str, int]:
        """The variables and tables of the main graph, which all signatures share, by their stored names."""
        nodes = np.flatnonzero(self.columns.is_op(families.VARIABLE | families.TABLE)).tolist()
        return {self.origin(node).row.name: node for node in nodes if self.origin(node).body == MAIN}

    @cached_property
    def variables(self) -> dict[int, ModelVariable]:
        """The saved variable of each handle."""
        found = {node: self.flat.variables.of_handle(name) for name, node in self.resources.items()}
        return {node: variable for node, variable in found.items() if variable and variable.keys}

    def slice_start(self, handle: int) -> tuple[int, ...]:
        """Which part of a partitioned variable a handle has."""
        name = self.origin(handle).row.name
        return next((claim.offsets for claim in self.variables[handle].claims if claim.node == name), ())

    @cached_property
    def traits(self) -> Fingerprints:
        stored = self.flat.stored
        values: dict[int, Hashable] = {}
        for node, variable in self.variables.items():
            values[node] = values_of(stored, variable), self.slice_start(node)
        roles: dict[int, Hashable] = {}
        for key, tensors in self.inputs.items():
            roles |= {tensor.node: (key, number) for number, tensor in enumerate(tensors)}
        return Fingerprints(self.flat, self.columns, values, roles)

    def _tensors(self, infos: Iterable[tuple[str, proto.TensorInfo]]) -> dict[str, list[NodeOutput]]:
        reads = {key: signatures.tensors_of(info) for key, info in infos}
        positions = self.columns.positions({read.src for each in reads.values() for read in each})
        return {
            key: [NodeOutput(positions[read.src], read.output_index) for read in reads[key] if read.src in positions]
            for key in sorted(reads)
        }

    def _with_asset_names(self, columns: Columns) -> Columns:
        """A loader feeds an asset's path. So the node means the file, and not the path that it was exported with."""
        files = {inputs.parse(each.tensor_info.name).src: each.filename for each in assets.listed(self.flat.stored)}
        if not files or self.entry.body != MAIN:
            return columns
        changes = BodyDelta()
        for name, node in columns.positions(files).items():
            row: NodeRow = columns.row(node)
            file = proto.AttrValue(s=files[name].encode()).SerializeToString()
            changes.nodes.put(row.id, row, with_attrs(row, {"value": None, "asset": file}))
        return replace(patched(columns, changes, columns.ids), memo={})
