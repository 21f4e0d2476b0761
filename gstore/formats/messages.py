"""TensorFlow's three messages, and the numbers of the fields that gstore reads and writes without parsing them."""

from typing import Any

from gstore import proto
from gstore.formats.kinds import GRAPH_DEF, META_GRAPH_DEF, SAVED_MODEL

MESSAGES: dict[str, Any] = {
    GRAPH_DEF: proto.GraphDef,
    META_GRAPH_DEF: proto.MetaGraphDef,
    SAVED_MODEL: proto.SavedModel,
}
POOL: Any = proto.GraphDef.DESCRIPTOR.file.pool  # so that an Any reads the same with or without TensorFlow imported

# Field numbers, each named for its message and its field.
SAVED_MODEL_META_GRAPHS = 2
META_GRAPH_INFO = 1
META_GRAPH_GRAPH = 2
GRAPH_NODES = 1
GRAPH_LIBRARY = 2
GRAPH_DEBUG_INFO = 5
LIBRARY_FUNCTIONS = 1
FUNCTION_NODES = 3
NODE_NAME = 1
NODE_OP = 2
NODE_INPUTS = 3
NODE_DEVICE = 4
NODE_ATTRS = 5
ENTRY_KEY = 1
ENTRY_VALUE = 2
VALUE_TENSOR = 8
TENSOR_CONTENT = 4


def message_name(kind: str) -> str:
    """Return protobuf's name for a kind of message, such as "GraphDef"."""
    name: str = MESSAGES[kind].DESCRIPTOR.name
    return name
