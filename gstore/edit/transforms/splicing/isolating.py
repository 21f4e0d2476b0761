"""Renaming everything in an imported graph that could be taken for something of the host."""

from collections.abc import Iterable, Iterator

from gstore import proto
from gstore.analysis.flat.naming import unused_name
from gstore.core import attr_sets
from gstore.core.attr_sets import COLOCATION_PREFIX
from gstore.core.rows import MAIN
from gstore.edit.transforms.splicing.source import all_nodes
from gstore.tf.state import State

_SHARED_NAME = "shared_name"
_BY_NODE_NAME = "use_node_name_sharing"
# Nodes or functions that agree in one of these share a table or queue, share a loop, or may replace each other.
_SHARING_ATTRS = (_SHARED_NAME, "frame_name", "api_implements")
_NAMING_FUNCTIONS = ("forward_function_name", "backward_function_name")
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's shared name for what shares nothing


def isolated(source: proto.GraphDef, prefix: str, host: State) -> proto.GraphDef:
    """Return a copy whose nodes are under the prefix, and which shares no function, state or frame with the host."""
    graph = proto.GraphDef()
    graph.CopyFrom(source)
    _rename_functions(graph, host)
    for key in _SHARING_ATTRS:
        _unshare(graph, key, _in_use(host, key))
    for node in graph.node:
        _add_prefix(node, prefix)
    for function in graph.library.function:
        _add_prefix_in_function(function, prefix)
    return graph


def _distinct(names: Iterable[str], taken: set[str]) -> dict[str, str]:
    """Return a free name for each of `names` that is taken."""
    names = set(names)
    used = taken | names
    renamed = {}
    for name in sorted(names & taken):
        renamed[name] = unused_name(name, used)
        used.add(renamed[name])
    return renamed


def _rename_functions(graph: proto.GraphDef, host: State) -> None:
    """Rename the graph's functions whose names the host has too, and every reference to them."""
    functions = graph.library.function
    renamed = _distinct((function.signature.name for function in functions), set(host.library))
    if not renamed:
        return
    nodes = all_nodes(graph)
    for node in nodes:
        node.op = renamed.get(node.op, node.op)
    for function in functions:
        function.signature.name = renamed.get(function.signature.name, function.signature.name)
    for attrs in [each.attr for each in nodes] + [each.attr for each in functions]:
        for call in _calls(attrs.values()):
            call.name = renamed.get(call.name, call.name)
        for key in _NAMING_FUNCTIONS:
            if key in attrs and _text(attrs[key]) in renamed:
                attrs[key].s = renamed[_text(attrs[key])].encode()


def _calls(values: Iterable[proto.AttrValue]) -> Iterator[proto.NameAttrList]:
    """Yield every function reference in these attribute values, including nested ones."""
    pending = list(values)
    while pending:
        value = pending.pop()
        for call in attr_sets.named_functions(value):
            pending += call.attr.values()
            yield call


def _text(value: proto.AttrValue) -> str:
    """Return a string attribute as text."""
    return value.s.decode(errors="replace")


def _in_use(host: State, key: str) -> set[str]:
    """Return the values that the host's nodes and functions have for the attribute `key`."""
    found = set()
    for body in (MAIN, *host.library):
        columns = host.body(body).columns()
        for attrs in columns.attrs.compact().values:
            stored = attr_sets.values_of(attrs).get(key)
            if stored is not None:
                found.add(_text(attr_sets.without_weights(stored, host.reader.blob)))
        if key == _SHARED_NAME:
            shares_by_name = columns.attrs.where(lambda attrs: _BY_NODE_NAME in attr_sets.values_of(attrs))
            found.update(row.name for row in columns.rows(shares_by_name.nonzero()[0]))
        if body != MAIN:
            found.add(_text(host.library.header(body).attr[key]))
    return found - {"", _ANONYMOUS.decode()}


def _unshare(graph: proto.GraphDef, key: str, taken: set[str]) -> None:
    """Change each value of the attribute `key` that is `taken`, in the graph's nodes and functions."""
    nodes = all_nodes(graph)
    if key == _SHARED_NAME:
        for node in filter(_shares_by_name, nodes):
            node.attr[key].s = node.name.encode()
    attr_maps = [each.attr for each in nodes] + [each.attr for each in graph.library.function]
    values = [attrs[key] for attrs in attr_maps if key in attrs]
    renamed = _distinct(map(_text, values), taken)
    for value in values:
        if _text(value) in renamed:
            value.s = renamed[_text(value)].encode()


def _shares_by_name(node: proto.NodeDef) -> bool:
    """Return whether a node's shared name is its own name, by way of `use_node_name_sharing`."""
    has_shared_name = _SHARED_NAME in node.attr and node.attr[_SHARED_NAME].s
    return _BY_NODE_NAME in node.attr and node.attr[_BY_NODE_NAME].b and not has_shared_name


def _add_prefix_in_function(function: proto.FunctionDef, prefix: str) -> None:
    """Put a function's nodes under the prefix, so that a flat view shows where they came from."""
    names = {node.name for node in function.node_def}

    def prefixed(text: str) -> str:
        """Return an input under the prefix, unless it reads an argument."""
        if text.startswith("^"):
            return f"^{prefix}/{text[1:]}" if text[1:] in names else text
        return f"{prefix}/{text}" if ":" in text and text.partition(":")[0] in names else text

    for node in function.node_def:
        reads = list(map(prefixed, node.input))
        _add_prefix(node, prefix)
        node.input[:] = reads
    function.ret.update({result: prefixed(text) for result, text in function.ret.items()})
    function.control_ret.update({result: f"{prefix}/{name}" for result, name in function.control_ret.items()})


def _add_prefix(node: proto.NodeDef, prefix: str) -> None:
    """Put a node's name, its inputs and its colocations under the prefix."""
    node.name = f"{prefix}/{node.name}"
    node.input[:] = [f"^{prefix}/{text[1:]}" if text.startswith("^") else f"{prefix}/{text}" for text in node.input]
    if "_class" in node.attr:
        entries = node.attr["_class"].list.s
        scope = COLOCATION_PREFIX + prefix.encode() + b"/"
        entries[:] = [entry.replace(COLOCATION_PREFIX, scope, 1) for entry in entries]
