"""Which functions of a graph's library are in use, and dropping the rest."""

from gstore.core.rows import MAIN, Delta
from gstore.edit.staging import remove_nodes
from gstore.edit.workspace import Workspace


def drop_dead_functions(workspace: Workspace) -> list[str]:
    graph, library, step = workspace.graph, workspace.state.library, Delta()
    if not library:
        return []
    dead = set(library) - library.reached_from(
        library.named_by_nodes(graph.body(MAIN).columns()) | library.named_by_parts()
    )
    writes = dict(library.unlisting(dead))
    for name in dead:
        remove_nodes(graph.body(name), step.bodies[name], graph.body(name).search(""))
        writes |= library.without_header(name)
    for key, data in writes.items():
        workspace.put_part(step, key, data)
    workspace.apply(step, whole_state=True)
    return sorted(dead)
