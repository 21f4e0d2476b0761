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
    """What a handle or an object expects to find under a checkpoint key. An object has no `node`."""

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
        return self.keys[0] if self.keys else None

    @property
    def is_weight(self) -> bool:
        """Whether it is of a floating-point type, unlike a step counter or a random generator's state."""
        return self.dtype.is_floating

    @property
    def elements(self) -> int | None:
        """None unless the whole shape is known."""
        sizes = [size for size in self.shape.dims or () if size is not None and size >= 0]
        is_known = self.shape.dims is not None and len(sizes) == len(self.shape.dims)
        return math.prod(sizes) if is_known else None


@dataclass(eq=False)
class _Draft:
    names: list[str]  # that it could go by, the best first
    dtype: DType
    shape: Shape
    trainable: bool | None
    claims: list[Claim] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)


def discover(reader: GraphReader, saved: proto.TrackableObjectGraph | None) -> list[ModelVariable]:
    """The variables in the model's order. `saved` is the checkpoint's record of the objects, if it has one."""
    is_tensorflow_2 = MetaGraph(reader).has_object_graph
    drafts = _of_objects(reader, saved) if is_tensorflow_2 else _of_handles(reader)
    takers = Counter(name for draft in drafts for name in set(draft.names))
    variables = []
    for draft in drafts:
        name = next((name for name in draft.names if name and takers[name] == 1), draft.names[-1])
        keys = tuple(dict.fromkeys(claim.key for claim in draft.claims))
        nodes = tuple(dict.fromkeys(draft.nodes))
        variables.append(
            ModelVariable(name, keys, draft.dtype, draft.shape, draft.trainable, nodes, tuple(draft.claims))
        )
    return variables


def _claim(handle: NodeRow, restored: saver.Restored) -> Claim:
    attrs = attr_sets.values_of(handle.attrs)
    dtype = DType(attr_sets.peek(attrs.get("dtype")).type).base
    shape = shape_from_proto(attr_sets.peek(attrs.get("shape")).shape)
    may_be_unknown = handle.op == "Variable" and shape.dims == ()  # that old op writes both alike
    if may_be_unknown or "shape" not in attrs:
        shape = Shape(None)
    return Claim(restored.key, dtype, restored.whole_shape or shape, handle.name, restored.offsets)


def _of_handles(reader: GraphReader) -> list[_Draft]:
    """TensorFlow 1's variables. The handles that are restored from one key are the slices of one."""
    handles = sorted(reader.body(MAIN).search("", families.VARIABLE))
    if not handles:
        return []
    collections = Collections(reader)
    recorded = {name: _recorded(collections, name) for name in VARIABLES}
    says_what_is_trained = any(recorded.values())
    restored = saver.restored_handles(reader) if saver.restore_op(reader) else _by_default(handles, recorded)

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
    records = [record.message for record in collections.records(name) if isinstance(record.message, proto.VariableDef)]
    return {record.variable_name.rpartition(":")[0] or record.variable_name: record for record in records}


def _by_default(handles: list[NodeRow], recorded: dict[str, _Records]) -> dict[NodeRow, saver.Restored]:
    """What the Saver would restore that TensorFlow makes for a graph which has none."""
    restored = {}
    for handle in handles:
        whole = recorded["variables"].get(handle.name, proto.VariableDef()).save_slice_info_def
        if whole.full_name:
            restored[handle] = saver.Restored(whole.full_name, Shape(whole.full_shape), tuple(whole.var_offset))
        elif handle.name not in recorded["local_variables"]:
            restored[handle] = saver.Restored(handle.name, None)
    return restored


def _of_objects(reader: GraphReader, saved: proto.TrackableObjectGraph | None) -> list[_Draft]:
    """TensorFlow 2's variables. A handle that is neither restored nor passed for an object is mere plumbing."""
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

    main = reader.body(MAIN)
    rows = sorted(main.search("", families.VARIABLE | families.CALL))
    handles = {row.name for row in rows if row.op in families.VARIABLE}
    calls = [row for row in rows if row.op in families.CALL]
    bound = {by_key[keys[number]] for number in objects.bound_objects(graph) if number in keys}
    copies: set[_Draft] = set()
    for number, handle_name in objects.passed_for(graph, main, calls):
        if number not in keys or handle_name not in handles:
            continue
        draft = by_key[keys[number]]
        other = by_handle.setdefault(handle_name, draft)
        if other is draft:
            draft.nodes.append(handle_name)
        elif other not in bound and other not in copies and (other.dtype, other.shape) == (draft.dtype, draft.shape):
            # Keras before 3.16 stores a weight twice, and each loader reads another copy.
            copies.add(other)
            draft.claims += other.claims
            draft.nodes[:0] = other.nodes
    names_in_use = {draft.names[0] for draft in bound}
    for draft in set(by_key.values()) - bound:  # such as a second copy, once the call that paired it was inlined
        draft.names = [name for name in draft.names[:-1] if name not in names_in_use] + draft.names[-1:]
    return [draft for draft in by_key.values() if draft not in copies]
