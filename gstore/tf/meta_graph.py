"""What a file says about its graph as a whole. The messages given out here are shared, and must not be changed."""

import json
from collections.abc import Collection

from gstore import proto, tf
from gstore.core import parts, wire
from gstore.core.delta import PartWrites
from gstore.core.reader import GraphReader

_DESCRIBING_OBJECTS = (parts.KERAS_METADATA, parts.FINGERPRINT, parts.FINGERPRINTED)


def _listed_ops(data: bytes) -> dict[str, proto.OpDef]:
    """Return the op definitions in a serialised MetaGraphDef's stripped op list, by name."""
    return {op.name: op for op in proto.MetaGraphDef.FromString(data).meta_info_def.stripped_op_list.op}


class MetaGraph:
    """Reads a graph's version, tags, saver and object graph from its parts, and makes the writes that change them."""

    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader

    @property
    def producer(self) -> int:
        """The GraphDef's version, which decides what some ops mean."""
        return self._reader.decoded(parts.GRAPH, proto.GraphDef.FromString).versions.producer

    @property
    def listed_ops(self) -> dict[str, proto.OpDef]:
        """The op definitions that came with the file."""
        return self._reader.decoded(parts.META_GRAPH, _listed_ops)

    @property
    def tags(self) -> list[str]:
        """The meta graph's tags, such as "serve"."""
        return list(self._reader.decoded(parts.META_GRAPH, proto.MetaGraphDef.FromString).meta_info_def.tags)

    @property
    def function_aliases(self) -> list[str]:
        """The names of the functions that have an alias."""
        rest = self._reader.decoded(parts.META_GRAPH, proto.MetaGraphDef.FromString)
        return list(rest.meta_info_def.function_aliases)

    @property
    def is_saved_model(self) -> bool:
        """Whether the graph is a SavedModel's."""
        return self._reader.digest(parts.SAVED_MODEL) is not None

    @property
    def absent_shards(self) -> list[str]:
        """The weight files that a TensorFlow.js model lacked when it was loaded."""
        data = self._reader.part(parts.ABSENT_SHARDS)
        return list(json.loads(data)) if data else []

    @property
    def saver(self) -> proto.SaverDef:
        """The SaverDef, which is empty if the graph has no saver."""
        return self._reader.decoded(parts.SAVER, proto.MetaGraphDef.FromString).saver_def

    def with_saver(self, saver: proto.SaverDef) -> PartWrites:
        """Return the part writes that replace the SaverDef."""
        return {parts.SAVER: wire.canonical(proto.MetaGraphDef(saver_def=saver))}

    @property
    def has_object_graph(self) -> bool:
        """Whether there is an object graph, as TensorFlow 2 writes.

        Then `tf.saved_model.load` runs the functions, and not the main graph.
        """
        return self._reader.digest(parts.OBJECT_GRAPH) is not None

    @property
    def object_graph(self) -> proto.SavedObjectGraph:
        """The object graph, which is empty if the graph has none."""
        return self._reader.decoded(parts.OBJECT_GRAPH, proto.MetaGraphDef.FromString).object_graph_def

    def with_object_graph(self, objects: proto.SavedObjectGraph) -> PartWrites:
        """Return the part writes that replace the object graph."""
        return {parts.OBJECT_GRAPH: wire.canonical(proto.MetaGraphDef(object_graph_def=objects))}

    @property
    def is_present(self) -> bool:
        """Whether the graph has a meta graph, unlike a bare GraphDef."""
        return self._reader.digest(parts.META_GRAPH) is not None

    @property
    def other_meta_graphs(self) -> int:
        """The number of meta graphs that the SavedModel has besides this one."""
        return len(self._rest_of_saved_model().meta_graphs)

    def _rest_of_saved_model(self) -> proto.SavedModel:
        """Return a copy of the SavedModel message without this meta graph."""
        _, _, data = (self._reader.part(parts.SAVED_MODEL) or b"").partition(b"\n")
        return proto.SavedModel.FromString(data)

    def without_saved_state(self) -> PartWrites:
        """Return the part writes that drop the checkpoint and all that depends on it.

        That is the saver, the object graph with its aliases and the files that describe it, and the other meta graphs.
        """
        writes: dict[str, bytes | None] = dict.fromkeys([parts.SAVER, parts.OBJECT_GRAPH, *_DESCRIBING_OBJECTS])
        writes |= dict.fromkeys(filter(tf.checkpoint.layout.is_of_checkpoint, self._reader.parts()))
        return {**writes, **self.without_aliases(self.function_aliases), **self.without_other_meta_graphs()}

    def without_keras_metadata(self) -> PartWrites:
        """Return the part writes that remove `keras_metadata.pb`.

        Keras 2 rebuilds its layers from that file, which goes wrong once they have changed or lost their weights.
        """
        return {parts.KERAS_METADATA: None}

    def without_aliases(self, functions: Collection[str]) -> PartWrites:
        """Return the part writes that remove the aliases of these functions."""
        aliased = [name for name in self.function_aliases if name in functions]
        if not aliased:
            return {}
        rest = proto.MetaGraphDef.FromString(self._reader.part(parts.META_GRAPH) or b"")
        for name in aliased:
            del rest.meta_info_def.function_aliases[name]
        return {parts.META_GRAPH: wire.canonical(rest)}

    def without_other_meta_graphs(self) -> PartWrites:
        """Return the part writes that leave this meta graph as the SavedModel's only one."""
        if not self.other_meta_graphs:
            return {}
        saved_model = self._rest_of_saved_model()
        saved_model.ClearField("meta_graphs")
        return {parts.SAVED_MODEL: b"0\n" + wire.canonical(saved_model)}
