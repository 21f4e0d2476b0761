"""Renaming a node or a scope. Consumers and every other reference follow."""

from collections.abc import Mapping
from dataclasses import replace

from gstore.core import inputs, limits
from gstore.core.errors import not_found
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import NEW_NAME, NODE, text


@verb(old=NODE, new=NEW_NAME)
def rename(context: EditContext, old: NodeRow, new: str) -> None:
    """Rename a node, and update its consumers and every other reference to it."""
    _rename_all(context, {old: new})


@verb(old=replace(text("scope"), translate=lambda names, scope: names.scope(scope)), new=text("scope"))
def rename_scope(context: EditContext, old: str, new: str) -> None:
    """Move every node under the scope `old` to the scope `new`. An empty scope is the top level."""
    old = old.rstrip("/")
    new = new.rstrip("/")
    old_prefix = f"{old}/" if old else ""
    new_prefix = f"{new}/" if new else ""
    names = {row: new_prefix + row.name.removeprefix(old_prefix) for row in context.body.search(old_prefix)}
    if new:  # a node that is named like the scope itself moves with it
        names |= dict.fromkeys(context.body.named([old]), new)
    if context.is_function:
        names = {row: name for row, name in names.items() if not row.stand_in}
    if not names:
        scopes = {name.rpartition("/")[0] for name in context.body.similar_names(old_prefix)}
        raise not_found("scope", old, scopes)
    _rename_all(context, names)


def _rename_all(context: EditContext, names: Mapping[NodeRow, str]) -> None:
    """Give each node its new name. Refuse a name that an input could not refer to."""
    for row, name in names.items():
        limits.checked_text(name, "node name")
        if not inputs.is_plain(name, context.is_function):
            raise context.refusal(f"as an input, the name {name!r} would mean something else", row.name)
    builder = context.new_delta()
    builder.rename(names)
    builder.apply()
