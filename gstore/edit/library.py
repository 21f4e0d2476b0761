"""Which functions of a graph's library are in use, and dropping the rest."""

import numpy as np

from gstore import proto
from gstore.core import attr_sets, parts, wire
from gstore.core.columns import Columns, Mask
from gstore.core.rows import MAIN, Delta
from gstore.edit.staging import remove_nodes
from gstore.edit.workspace import Workspace
from gstore.tf.ops.registry import Ops


def called_functions(ops: Ops, table: Columns, among: Mask | None = None) -> set[str]:
    """The library functions that some nodes name, as their op or in an attribute."""
    library = set(ops.graph.functions())
    if not library:
        return set()
    rows = np.arange(len(table)) if among is None else among
    found = set(table.ops.take(rows).compact().values)
    for attrs in table.attrs.take(rows).compact().values:
        found |= _names_in(
            [attr_sets.without_weights(value, ops.graph.blob) for value in attr_sets.decode(attrs).values.values()]
        )
    return found & library


def _names_in(values: list[proto.AttrValue]) -> set[str]:
    """Plain strings count too: `forward_function_name` is one."""
    found = set()
    for value in values:
        found.add(value.s.decode(errors="replace"))
        for call in (value.func, *value.list.func):
            found.add(call.name)
            values += call.attr.values()
    return found


def live_functions(ops: Ops, roots: set[str]) -> set[str]:
    """These functions, their gradients, and all that they call."""
    graph, library = ops.graph, set(ops.graph.functions())
    gradients = proto.FunctionDefLibrary.FromString(graph.part(parts.LIBRARY) or b"").gradient
    live, pending = set(), list(roots)
    while pending:
        if (name := pending.pop()) in library and name not in live:
            live.add(name)
            header = proto.FunctionDef.FromString(graph.part(parts.FUNCTION + name) or b"")
            pending += called_functions(ops, graph.body(name).columns()) | _names_in(list(header.attr.values()))
            pending += [each.gradient_func for each in gradients if each.function_name == name]
    return live


def drop_dead_functions(workspace: Workspace) -> list[str]:
    graph, ops, step = workspace.graph, workspace.ops, Delta()
    if not graph.functions():
        return []
    library = proto.FunctionDefLibrary.FromString(graph.part(parts.LIBRARY) or b"")
    meta_graph = proto.MetaGraphDef.FromString(
        (graph.part(parts.META_GRAPH) or b"") + (graph.part(parts.OBJECT_GRAPH) or b"")
    )
    roots = called_functions(ops, graph.body(MAIN).columns()) | {
        each.gradient_func for each in library.registered_gradients
    }
    roots |= {*meta_graph.meta_info_def.function_aliases, *meta_graph.object_graph_def.concrete_functions}
    dead = set(graph.functions()) - live_functions(ops, roots)
    for name in dead:
        remove_nodes(graph.body(name), step.bodies[name], graph.body(name).search(""))
        workspace.put_part(step, parts.FUNCTION + name, None)
        workspace.put_part(step, parts.ORDER + name, None)
    for at in reversed(range(len(library.function))):
        if library.function[at].signature.name in dead:
            del library.function[at]
    for at in reversed(range(len(library.gradient))):
        if library.gradient[at].function_name in dead:
            del library.gradient[at]
    workspace.put_part(step, parts.LIBRARY, wire.canonical(library))
    workspace.apply(step, whole_state=True)
    return sorted(dead)
