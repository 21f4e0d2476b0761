"""Moving nodes from some devices to another."""

from gstore.analysis import search
from gstore.core.rows import MAIN
from gstore.edit.context import Site
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import text


@verb(pattern=text("pattern"), device=text("device"))
def replace_device(site: Site, pattern: str, device: str) -> int:
    bodies = [site.name] if site.is_function else [MAIN, *site.state.library]
    step = site.step()
    moved = 0
    for body in bodies:
        found = search.find(site.state, body, search.Query(device=pattern))
        rows = [row for row in found if not row.stand_in and row.device != device]
        step.within(body).set_device(rows, device)
        moved += len(rows)
    step.apply()
    return moved
