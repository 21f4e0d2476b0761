"""A splice's source as a parameter: from a user or a script, and into the log.

The log holds the graph compressed and without its large values. It names those by the blobs that the store keeps.
"""

import base64
import gzip
from typing import Any

from gstore import proto
from gstore.core import attr_sets, wire
from gstore.core.blobs import Blobs, digest_of
from gstore.core.elements import dtype_from_numpy
from gstore.core.rows import MAIN
from gstore.edit.context import EditContext
from gstore.edit.edit_log import LoggedAttr, LoggedTensor
from gstore.edit.transforms.set_variable import read_value
from gstore.edit.transforms.splicing.imported_graph import ImportedGraph, ImportedVariable, import_graph
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.parameters import Parameter, Script, read_attr
from gstore.formats import sources
from gstore.formats.read import read_model
from gstore.formats.sources import Source
from gstore.tf.checkpoint import elements, layout
from gstore.tf.node_refs import BodyRef
from gstore.tf.state import State


def read_state(context: EditContext, source: Source) -> State:
    """Read a file or a message as a state, with the custom ops that the mutation knows."""
    return read_model(source).state(context.state.custom_ops, "source")


def all_nodes(graph: proto.GraphDef) -> list[proto.NodeDef]:
    """Return the nodes of a graph, followed by those of its functions."""
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def _take(call: Call, given: Any) -> ImportedGraph:
    """Convert a user's source into an `ImportedGraph`, and store its files and large values as blobs."""
    if isinstance(given, ImportedGraph):
        imported = given
    elif isinstance(given, BodyRef):
        imported = import_graph(call.context, given.state, given.body)
    else:
        imported = import_graph(call.context, read_state(call.context, given), MAIN)
    blobs = call.editor.workspace.overlay.blobs
    for content in (*imported.files.values(), *map(_as_part, imported.variables.values())):
        blobs.add(content)
    for node in all_nodes(imported.graph):
        for key in node.attr:
            attr_sets.store(key, node.attr[key], blobs)  # the log needs even the values that the splice leaves out
    return imported


def _log(imported: ImportedGraph) -> dict[str, Any]:
    """Return an imported graph's form in the log."""
    graph = proto.GraphDef()
    graph.CopyFrom(imported.graph)
    values = []
    for position, node in enumerate(all_nodes(graph)):
        for key in sorted(node.attr):
            stored = attr_sets.store(key, node.attr[key], Blobs())
            if isinstance(stored, attr_sets.Large):
                values.append({"node": position, "key": key, "value": LoggedAttr(stored)})
                del node.attr[key]
    logged = {
        "graph": base64.b64encode(gzip.compress(wire.canonical(graph), mtime=0)).decode(),
        "values": values,
        "initializers": imported.initializers,
        "assets": imported.assets,
        "files": {name: LoggedTensor(digest_of([content])) for name, content in imported.files.items()},
        "keys": imported.keys,
        "variables": {handle: _log_variable(each) for handle, each in imported.variables.items()},
    }
    return {name: value for name, value in logged.items() if value}


def _log_variable(variable: ImportedVariable) -> dict[str, Any]:
    """Return an imported variable's form in the log, which names its value by the part that holds it."""
    return {
        "name": variable.name,
        "trainable": variable.trainable,
        "value": LoggedTensor(digest_of([_as_part(variable)])),
    }


def _as_part(variable: ImportedVariable) -> bytes:
    """Return a variable's value as the part in which a checkpoint keeps it."""
    return layout.tensor_part(*elements.encode(variable.value, dtype_from_numpy(variable.value.dtype)))


def _read(script: Script, logged: dict[str, Any]) -> ImportedGraph:
    """Rebuild an imported graph from its form in the log."""
    try:
        with sources.opened(base64.b64decode(logged["graph"], validate=True)) as opened:
            graph = proto.GraphDef.FromString(opened.read())
        nodes = all_nodes(graph)
        for each in logged.get("values", []):
            nodes[each["node"]].attr[each["key"]].CopyFrom(read_attr(script, each["value"]))
        files = {name: _read_file(script, value) for name, value in logged.get("files", {}).items()}
        assets = _texts(logged.get("assets", {}))
        files = {name: files[name] for name in assets.values()}
        variables = {
            handle: ImportedVariable(str(each["name"]), read_value(script, each["value"]), bool(each["trainable"]))
            for handle, each in logged.get("variables", {}).items()
        }
    except LookupError as error:
        raise ValueError(f"this is not a source as the log gives it: {error} is missing") from None
    initializers = list(map(str, logged.get("initializers", [])))
    keys = _texts(logged.get("keys", {}))
    return ImportedGraph(graph, initializers, assets, files, keys, variables)


def _read_file(script: Script, value: dict[str, Any]) -> bytes:
    """Return the content of a logged asset, which is either a blob or inline base64."""
    if "blob" in value:
        return script.read_blob(str(value["blob"]))
    return base64.b64decode(value["packed"], validate=True)


def _texts(mapping: dict[str, Any]) -> dict[str, str]:
    """Return the mapping with its values as strings."""
    return {key: str(value) for key, value in mapping.items()}


SOURCE = Parameter(dict, "an object", take=_take, log=_log, read=_read)
