"""Choosing the imported nodes that go into a function, which can hold no idle placeholder and has no init op."""

from collections.abc import Iterable

from gstore import proto
from gstore.core import inputs
from gstore.core.attr_sets import colocated_name
from gstore.core.errors import Advice, listed
from gstore.core.traversal import reachable
from gstore.edit.context import EditContext
from gstore.edit.transforms.splicing.connections import Connections
from gstore.edit.transforms.splicing.imported_graph import ImportedGraph
from gstore.tf.ops import families

FREEZE_THE_MODEL = Advice("freeze this model first", "run `gstore freeze` on this model first")


def needed_nodes(context: EditContext, imported: ImportedGraph, connections: Connections) -> list[proto.NodeDef]:
    """Return the imported nodes that the signature will run. A node that uses a table waits for it to be filled."""
    nodes = {node.name: node for node in connections.graph.node}
    needed = _upstream(nodes, connections, connections.imported_nodes_read)
    tables = {name for name in needed if nodes[name].op in families.TABLE}
    if tables:
        initializers = [f"{connections.prefix}/{name}" for name in imported.initializers]
        filling = _upstream(nodes, connections, initializers)
        for name in needed - filling:
            if tables.intersection(nodes[name].input):
                nodes[name].input.extend(f"^{each}" for each in initializers if f"^{each}" not in nodes[name].input)
        needed |= filling

    kept = [node for node in nodes.values() if node.name in needed]
    assets = {f"{connections.prefix}/{inputs.parse(tensor).src}" for tensor in imported.assets}
    set_up_once = [node.name for node in kept if node.name in assets or node.op in families.MUTABLE_TABLE]
    if set_up_once:
        problem = f"a TensorFlow 2 model cannot be given assets or mutable tables, such as {listed(set_up_once, 3)}"
        raise context.refusal(problem, advice=FREEZE_THE_MODEL)
    for node in kept:
        if "_class" in node.attr:
            entries = node.attr["_class"].list.s
            entries[:] = [entry for entry in entries if colocated_name(entry) in needed]
    return kept


def _upstream(nodes: dict[str, proto.NodeDef], connections: Connections, names: Iterable[str]) -> set[str]:
    """Return the named nodes, and all the imported nodes that they will depend on once they are connected."""

    def sources(name: str) -> list[str]:
        """Return the imported nodes that a node will read or wait for."""
        replacement = connections.imported_replacements.get(name)
        if replacement is None:
            return [inputs.parse(text).src for text in nodes[name].input]
        return [replacement.row.name] if replacement.is_imported else []

    return set(reachable(names, sources))
