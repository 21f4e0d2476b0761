"""Joining a model's objects, handle nodes and checkpoint keys into variables. Nothing is matched by name."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from gstore import proto
from gstore.core import attr_sets
from gstore.core.reader import GraphReader
from gstore.core.rows import MAIN, NodeRow
from gstore.core.tensor import shape_from_proto
from gstore.core.values import DType, Shape
from gstore.tf.collections import VARIABLES, Collections
from gstore.tf.meta_graph import MetaGraph
from gstore.tf.ops import families
from gstore.tf.variables import objects, saver

_TRAINABLE = "trainable_variables"


class Claim(NamedTuple):
    """The type and shape that a handle node or an object expects under a checkpoint key. An object has no `node`."""

    key: str
    dtype: DType
    shape: Shape
    node: str = ""
    offsets: tuple[int, ...] = ()  # where its slice starts, if it takes only one


class ModelVariable(NamedTuple):
    """One variable, however many copies and slices it has. The first of `keys` is the one that is read."""

    name: str
    keys: tuple[str, ...]  # empty if no checkpoint holds it, as for a local variable
    dtype: DType
    shape: Shape
    trainable: bool | None  # None if the file does not say
    nodes: tuple[str, ...]  # its handles in the main graph
    claims: tuple[Claim, ...] = ()

    @property
    def key(self) -> str | None:
        """The checkpoint key that the value is read from, or None if the variable is not saved."""
        return self.keys[0] if self.keys else None

    @property
    def is_weight(self) -> bool:
        """Whether the variable has a floating-point type, unlike a step counter or a random generator's state."""
        return self.dtype.is_floating

    @property
    def elements(self) -> int | None:
        """The number of elements, or None unless the whole shape is known."""
        sizes = [size for size in self.shape.dims or () if size is not None and size >= 0]
        is_known = self.shape.dims is not None and len(sizes) == len(self.shape.dims)
        return math.prod(sizes) if is_known else None


@dataclass(eq=False)
class _Draft:
    """A variable whose handles and keys are still being gathered, and whose name is not yet chosen."""

    names: list[str]  # the names that it could have, the best first
    dtype: DType
    shape: Shape
    trainable: bool | None
    claims: list[Claim] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)


def discover(reader: GraphReader, saved: proto.TrackableObjectGraph | None) -> list[ModelVariable]:
    """Return the variables in the model's order. `saved` is the checkpoint's record of the objects, if it has one.

    Each variable takes the first of its possible names that no other variable could have, or else the last.
    """
    is_tensorflow_2 = MetaGraph(reader).has_object_graph
    drafts = _of_objects(reader, saved) if is_tensorflow_2 else _of_handles(reader)
    name_counts = Counter(name for draft in drafts for name in set(draft.names))
    variables = []
    for draft in drafts:
        name = next((name for name in draft.names if name and name_counts[name] == 1), draft.names[-1])
        keys = tuple(dict.fromkeys(claim.key for claim in draft.claims))
        nodes = tuple(dict.fromkeys(draft.nodes))
        claims = tuple(draft.claims)
        variables.append(ModelVariable(name, keys, draft.dtype, draft.shape, draft.trainable, nodes, claims))
    return variables


def resource_name(handle: NodeRow, reader: GraphReader) -> bytes:
    """Return the name under which a session keeps a variable. Handles with the same name are one variable."""
    shared_name = attr_sets.values_of(handle.attrs).get("shared_name", b"")
    return attr_sets.read(shared_name, reader.blob).s or handle.name.encode()


def _claim(handle: NodeRow, restored: saver.Restored) -> Claim:
    """Return the type and shape that a handle node expects of the tensor that it is restored from."""
    attrs = attr_sets.values_of(handle.attrs)
    dtype = DType(attr_sets.peek(attrs.get("dtype")).type).base
    shape = shape_from_proto(attr_sets.peek(attrs.get("shape")).shape)
    may_be_unknown = handle.op == "Variable" and shape.dims == ()  # that old op writes an unknown shape as a scalar's
    if may_be_unknown or "shape" not in attrs:
        shape = Shape(None)
    return Claim(restored.key, dtype, restored.whole_shape or shape, handle.name, restored.offsets)


def _of_handles(reader: GraphReader) -> list[_Draft]:
    """Return the variables of a TensorFlow 1 model.

    Handles that are restored from one key are slices of one variable.
    """
    handles = sorted(reader.body(MAIN).search("", families.VARIABLE))
    if not handles:
        return []
    collections = Collections(reader)
    recorded = {name: _recorded(collections, name) for name in VARIABLES}
    says_what_is_trained = any(recorded.values())
    restored = saver.restored_handles(reader) if saver.restore_op(reader) else _restored_by_default(handles, recorded)

    drafts: list[_Draft] = []
    by_key: dict[str, _Draft] = {}
    for handle in handles:
        source = restored.get(handle, saver.Restored("", None))
        claim = _claim(handle, source)
        draft = by_key.get(claim.key)
        if draft is None:
            names = [claim.key, handle.name] if source.whole_shape else [handle.name]
            trainable = handle.name in recorded[_TRAINABLE] if says_what_is_trained else None
            draft = _Draft(names, claim.dtype, claim.shape, trainable)
            drafts.append(draft)
        draft.nodes.append(handle.name)
        if claim.key:
            draft.claims.append(claim)
            by_key[claim.key] = draft
    return drafts


_Records = dict[str, proto.VariableDef]  # by the name of the handle


def _recorded(collections: Collections, name: str) -> _Records:
    """Return the VariableDefs in a collection, by the name of their handle node."""
    records = [record.message for record in collections.records(name) if isinstance(record.message, proto.VariableDef)]
    return {record.variable_name.rpartition(":")[0] or record.variable_name: record for record in records}


def _restored_by_default(handles: list[NodeRow], recorded: dict[str, _Records]) -> dict[NodeRow, saver.Restored]:
    """Return where each handle would be restored from by the Saver that TensorFlow makes for a graph without one."""
    restored = {}
    for handle in handles:
        whole = recorded["variables"].get(handle.name, proto.VariableDef()).save_slice_info_def
        if whole.full_name:
            restored[handle] = saver.Restored(whole.full_name, Shape(whole.full_shape), tuple(whole.var_offset))
        elif handle.name not in recorded["local_variables"]:
            restored[handle] = saver.Restored(handle.name, None)
    return restored


def _of_objects(reader: GraphReader, saved: proto.TrackableObjectGraph | None) -> list[_Draft]:
    """Return the variables of a TensorFlow 2 model.

    A handle that is neither restored nor passed for an object is not a variable.
    """
    graph = MetaGraph(reader).object_graph
    keys = objects.variable_keys(graph, saved)
    by_key: dict[str, _Draft] = {}
    for number, key in keys.items():
        variable = graph.nodes[number].variable
        claim = Claim(key, DType(variable.dtype), shape_from_proto(variable.shape))
        names = [variable.name, objects.path_of(key), key]
        by_key.setdefault(key, _Draft(names, claim.dtype, claim.shape, variable.trainable, [claim]))

    by_handle: dict[str, _Draft] = {}
    for handle, source in saver.restored_handles(reader).items():
        claim = _claim(handle, source)
        names = [objects.path_of(claim.key), claim.key]
        draft = by_key.setdefault(claim.key, _Draft(names, claim.dtype, claim.shape, None))
        draft.claims.append(claim)
        draft.nodes.append(handle.name)
        by_handle[handle.name] = draft

    bound = {by_key[keys[number]] for number in objects.bound_objects(graph) if number in keys}
    duplicates: set[_Draft] = set()
    for number, handle_name in _passed_handles(reader, graph):
        if number not in keys:
            continue
        draft = by_key[keys[number]]
        other = by_handle.setdefault(handle_name, draft)
        if other is draft:
            draft.nodes.append(handle_name)
        elif (
            other not in bound and other not in duplicates and (other.dtype, other.shape) == (draft.dtype, draft.shape)
        ):
            # Keras before 3.16 stores a weight twice, and each loader reads another copy.
            duplicates.add(other)
            draft.claims += other.claims
            draft.nodes[:0] = other.nodes
    names_in_use = {draft.names[0] for draft in bound}
    for draft in set(by_key.values()) - bound:  # such as a second copy, once the call that linked the two was inlined
        draft.names = [name for name in draft.names[:-1] if name not in names_in_use] + draft.names[-1:]
    return [draft for draft in by_key.values() if draft not in duplicates]


def _passed_handles(reader: GraphReader, graph: proto.SavedObjectGraph) -> list[tuple[int, str]]:
    """Return each object's id with the name of a handle node that a call in the main graph passes in its place."""
    main = reader.body(MAIN)
    rows = sorted(main.search("", families.VARIABLE | families.CALL))
    handles = {row.name for row in rows if row.op in families.VARIABLE}
    calls = [row for row in rows if row.op in families.CALL]
    return [(number, name) for number, name in objects.passed_for(graph, main, calls) if name in handles]
