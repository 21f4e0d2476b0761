"""A meta graph's collections: named lists of nodes, or of records such as those of variables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gstore import proto
from gstore.core import parts, wire
from gstore.core.delta import PartWrites
from gstore.core.reader import GraphReader

VARIABLES = (
    "variables",
    "trainable_variables",
    "local_variables",
    "model_variables",
    "moving_average_variables",
    "metric_variables",
    "global_step",
)
QUEUE_RUNNERS = "queue_runners"
SAVERS = "savers"
MAIN_OP = "saved_model_main_op"
LEGACY_INIT_OP = "legacy_init_op"
INIT_OPS = (MAIN_OP, LEGACY_INIT_OP)
ASSET_PATHS = "asset_filepaths"  # of tensors that a loader feeds

_RECORD_TYPES = dict.fromkeys(VARIABLES, "VariableDef") | {
    "cond_context": "CondContextDef",
    "while_context": "WhileContextDef",
    QUEUE_RUNNERS: "QueueRunnerDef",
    SAVERS: "SaverDef",
}


class CollectionRecord(NamedTuple):
    """An entry of a collection of serialised messages.

    `message` is None if its type is unknown or it does not parse.
    """

    data: bytes
    message: Any


def records_in(name: str, collection: proto.CollectionDef) -> list[CollectionRecord]:
    """Return the serialised entries of the collection called `name`, each parsed if its type is known."""
    records = [_record(data, _RECORD_TYPES.get(name)) for data in collection.bytes_list.value]
    for packed in collection.any_list.value:
        is_asset = packed.type_url.rpartition("/")[2] == "tensorflow.AssetFileDef"
        records.append(_record(packed.value, "AssetFileDef" if is_asset else None))
    return records


def _record(data: bytes, type_name: str | None) -> CollectionRecord:
    """Return a record whose data is parsed as the message `type_name`, if that is given and the data parses."""
    if type_name is None:
        return CollectionRecord(data, None)
    try:
        return CollectionRecord(data, getattr(proto, type_name).FromString(data))
    except wire.PARSE_ERRORS:
        return CollectionRecord(data, None)


class Collections:
    """The collections of one graph. Iterating gives their names."""

    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader.keys_under(parts.COLLECTION))

    def records(self, name: str) -> list[CollectionRecord]:
        """Return a collection's records. One that is absent, or that lists nodes or numbers, has none."""
        fragment = proto.MetaGraphDef.FromString(self._reader.part(parts.COLLECTION + name) or b"")
        return records_in(name, fragment.collection_def[name])

    def with_nodes(self, name: str, nodes: list[str]) -> PartWrites:
        """Return the part writes that make a collection list exactly these nodes."""
        collection = proto.CollectionDef(node_list={"value": nodes})  # protobuf 4 takes no dict as a map's value
        fragment = proto.MetaGraphDef(collection_def={name: collection})
        return {parts.COLLECTION + name: wire.canonical(fragment)}

    def without_collection(self, name: str) -> PartWrites:
        """Return the part writes that remove a collection."""
        return {parts.COLLECTION + name: None}
