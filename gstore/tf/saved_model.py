"""What makes a graph a SavedModel: its envelope, its tags, and the op that a loader runs first."""

from gstore import proto
from gstore.core import parts, wire
from gstore.core.delta import PartWrites
from gstore.tf.checkpoint import layout
from gstore.tf.collections import INIT_OPS, LEGACY_INIT_OP, MAIN_OP
from gstore.tf.signatures import INIT_OP
from gstore.tf.state import State

TABLE_INITIALIZERS = "table_initializer"  # a collection
_SERVE = "serve"


def envelope(state: State) -> PartWrites:
    """Return the part writes that make a GraphDef or a meta graph a SavedModel, tagged `serve` unless it has tags."""
    if state.meta_graph.is_saved_model:
        return {}
    rest = proto.MetaGraphDef.FromString(state.reader.part(parts.META_GRAPH) or b"")
    if not rest.meta_info_def.tags:
        rest.meta_info_def.tags.append(_SERVE)
    saved_model = wire.canonical(proto.SavedModel(saved_model_schema_version=1))
    return {parts.META_GRAPH: wire.canonical(rest), parts.SAVED_MODEL: b"0\n" + saved_model}


def has_checkpoint(state: State) -> bool:
    """Return whether the graph has a checkpoint's index file."""
    return state.reader.digest(layout.file_key(layout.INDEX_SUFFIX)) is not None


def sets_own_variables(state: State) -> bool:
    """Return whether the init op, and no saver or checkpoint, gives the variables their values, as after a freeze."""
    return init_op(state) is not None and not state.meta_graph.saver.restore_op_name and not has_checkpoint(state)


def without_saver() -> PartWrites:
    """Return the part writes that remove the saver. A saver that has nothing to restore breaks the loaders."""
    return {parts.SAVER: None}


def listed_nodes(state: State, collection: str) -> list[str]:
    """Return the names of the nodes in a collection, without their ports."""
    fragment = proto.MetaGraphDef.FromString(state.reader.part(parts.COLLECTION + collection) or b"")
    return [name.partition(":")[0] for name in fragment.collection_def[collection].node_list.value]


def init_op(state: State) -> str | None:
    """Return the name of the node that a loader runs once it has restored the variables, or None."""
    if INIT_OP in state.signatures:
        return state.signatures[INIT_OP].outputs[INIT_OP].name.partition(":")[0] or None
    return next((name for collection in INIT_OPS for name in listed_nodes(state, collection)), None)


def with_init_op(name: str) -> PartWrites:
    """Return the part writes that set the init op of a model without an object graph.

    They use a collection, which is the only form that works in every loader.
    """
    fragment = proto.MetaGraphDef()
    fragment.collection_def[MAIN_OP].node_list.value.append(name)
    return {
        parts.COLLECTION + MAIN_OP: wire.canonical(fragment),
        parts.COLLECTION + LEGACY_INIT_OP: None,
        parts.SIGNATURE + INIT_OP: None,
    }


def with_extra_node(state: State, node: proto.NodeDef) -> PartWrites:
    """Return the part writes that make an export end with one more node. They must never be stored."""
    return {parts.GRAPH: (state.reader.part(parts.GRAPH) or b"") + wire.canonical(proto.GraphDef(node=[node]))}
