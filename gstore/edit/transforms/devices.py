"""Moving nodes from some devices to another."""

from gstore.analysis import search
from gstore.core.rows import MAIN
from gstore.edit.context import EditContext
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import text


@verb(pattern=text("pattern"), device=text("device"))
def replace_device(context: EditContext, pattern: str, device: str) -> int:
    """Move the nodes whose device matches `pattern` to `device`, and return how many moved.

    An edit of the main graph also covers every function.
    """
    bodies = [context.name] if context.is_function else [MAIN, *context.state.library]
    builder = context.new_delta()
    moved = 0
    for body in bodies:
        found = search.find(context.state, body, search.Query(device=pattern))
        rows = [row for row in found if not row.stand_in and row.device != device]
        builder.within(body).set_device(rows, device)
        moved += len(rows)
    builder.apply()
    return moved
