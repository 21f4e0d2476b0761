"""The keys of a graph's parts, which hold everything that is not a node. They are part of the storage format."""

GRAPH = "graph"  # the GraphDef without nodes, library and debug info
LIBRARY = "library"  # the FunctionDefLibrary, with each function cut down to its name
DEBUG_INFO = "debug_info"  # the GraphDef's GraphDebugInfo
FUNCTION = "function/"  # + name: a FunctionDef without nodes and results. A body exists while this does.
ORDER = "order/"  # + body: node ids as little-endian int32, where the order is not that of the ids
STORAGE_NAMES = "homes"  # JSON: the current name of each renamed function, by the name its rows are stored under
RULES = "rules"  # JSON: the rules that every commit must keep. It is never exported

META_GRAPH = "meta_graph"  # the MetaGraphDef without its graph and the fragments below
# Each fragment is a MetaGraphDef that has only the one field.
SIGNATURE = "signature/"  # + key
COLLECTION = "collection/"  # + name
SAVER = "saver"
ASSETS = "assets"
OBJECT_GRAPH = "object_graph"

SAVED_MODEL = "saved_model"  # our meta graph's index, a newline, and the SavedModel without it
FILE = "file/"  # + path: a file beside saved_model.pb, or an empty folder if the path ends in a slash
KERAS_METADATA = "file/keras_metadata.pb"
WARMUP_REQUESTS = "file/assets.extra/tf_serving_warmup_requests"
FINGERPRINT = "file/fingerprint.pb"
FINGERPRINTED = "fingerprinted"  # a digest of the content that fingerprint.pb was loaded with
ABSENT_SHARDS = "absent_shards"  # a JSON list of the files that a TensorFlow.js model lacked; it is never exported
TENSOR = "tensor/"  # + checkpoint key: a value in place of the one in the checkpoint's files; empty if it is dropped


def is_fragment(key: str) -> bool:
    """Return whether the part with this key is a fragment: a MetaGraphDef with only one field set."""
    return key in (SAVER, ASSETS, OBJECT_GRAPH) or key.startswith((SIGNATURE, COLLECTION))
