"""Dropping the functions of a library that nothing uses."""

from gstore.core.rows import MAIN
from gstore.edit.site import Site


def drop_dead_functions(site: Site) -> list[str]:
    """Drop the functions that neither the main graph nor a loader can reach, and return their names."""
    library = site.state.library
    if not library:
        return []
    roots = library.named_by_nodes(site.state.body(MAIN).columns()) | library.named_by_parts()
    dead = sorted(set(library) - library.reached_from(roots))
    step = site.step()
    step.write(library.unlisting(dead))
    for name in dead:
        step.within(name).remove(site.state.body(name).search(""))
        step.write(library.without_header(name))
    step.apply()
    return dead
