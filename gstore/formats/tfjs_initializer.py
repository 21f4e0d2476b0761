"""The separate graph with which a TensorFlow.js model fills its tables. It becomes the model's init op."""

from gstore import proto
from gstore.core import inputs
from gstore.core.values import DType
from gstore.tf.ops import families

_INIT_OP = "init_all_tables"


def uses_tables(graph: proto.GraphDef) -> bool:
    """Return whether a graph has a table, or is fed one, that an initializer could fill."""
    return any(node.op in families.TABLE or _is_fed_resource(node) for node in graph.node)


def can_be_joined(graph: proto.GraphDef, initializer: proto.GraphDef) -> bool:
    """Return whether the graph knows its tables by name, and has the same node for each name that both graphs use."""
    own = {node.name: node for node in graph.node}
    has_clash = any(node.name in own and not _are_alike(own[node.name], node) for node in initializer.node)
    has_init_op_name = any(node.name == _INIT_OP for node in graph.node)
    return not (has_clash or has_init_op_name or any(map(_is_fed_resource, graph.node)))


def join(graph: proto.GraphDef, initializer: proto.GraphDef) -> str:
    """Add the initializer's nodes and functions to the graph, and return the name of a new node that runs them."""
    read = {inputs.parse(text).src for node in initializer.node for text in node.input}
    own = {node.name for node in graph.node}
    graph.node.extend(node for node in initializer.node if node.name not in own)
    functions = {function.signature.name for function in graph.library.function}
    for function in initializer.library.function:
        if function.signature.name not in functions:
            graph.library.function.append(function)

    last = [node.name for node in initializer.node if node.name not in read]
    name = _INIT_OP
    while any(node.name == name for node in initializer.node):
        name += "_"
    graph.node.add(name=name, op="NoOp", input=[f"^{each}" for each in last])
    return name


def _is_fed_resource(node: proto.NodeDef) -> bool:
    """Return whether a node is a placeholder for a table, which TensorFlow.js feeds from the initializer's results."""
    return node.op == "Placeholder" and "dtype" in node.attr and node.attr["dtype"].type == DType.RESOURCE


def _are_alike(one: proto.NodeDef, other: proto.NodeDef) -> bool:
    """Return whether two nodes have the same op and inputs. Constants of one name get the same weights."""
    return one.op == other.op and list(one.input) == list(other.input)
