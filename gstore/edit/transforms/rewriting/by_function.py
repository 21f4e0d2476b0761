"""A rewrite whose replacements a user's function builds. The log gets what that built, so it replays without it."""

from collections.abc import Callable, Iterable

from gstore.analysis.patterns.search import RowMatch, bodies_under, matches
from gstore.edit.context import EditContext
from gstore.edit.editor import Editor
from gstore.edit.handles import Handle, NodeLike
from gstore.edit.transforms.rewriting.rewrite import TakenMatches, parse_to_replace, replace_matches, replacement_of
from gstore.edit.transforms.rewriting.taking_over import Replacement
from gstore.edit.verbs import primitives
from gstore.edit.verbs.call import Call

# Given the matches of one body, it returns a function for each, which builds the replacement or returns None.
Builders = Callable[[EditContext, list[RowMatch]], Iterable[Callable[[], NodeLike | None]]]


def rewrite_by_function(editor: Editor, context: EditContext, pattern: str, builders: Builders) -> int:
    sought = parse_to_replace(pattern)
    editor.apply(explicit=True)
    found = {body: matches(context.state, body, sought) for body in bodies_under(context.state, context.name)}
    with editor.whole():
        return sum(_rewrite_body(editor, context.within(body), each, builders) for body, each in found.items() if each)


def _rewrite_body(editor: Editor, context: EditContext, found: list[RowMatch], builders: Builders) -> int:
    taken = TakenMatches()
    replacements: list[Replacement] = []
    for row_match, build in zip(found, builders(context, found), strict=True):
        if taken.overlaps(row_match):
            continue
        first = len(editor.handles)
        result = build()
        made = editor.handles.added_since(first, context.name)
        if result is None:
            for handle in made:
                primitives.remove_node(editor, context, node=handle)
            continue
        if isinstance(result, Handle) and result in made:
            _set_aside(editor, context, result, row_match.root.name)
        taken.add(row_match)
        tensor = Call(editor, context, replace_matches.name).tensor(result)
        replacements.append(replacement_of(row_match, [handle.name for handle in made], tensor))
    if replacements:
        replace_matches(editor, context, replacements=replacements)
    return len(replacements)


def _set_aside(editor: Editor, context: EditContext, result: Handle, root: str) -> None:
    """The result is about to take the root's name. So the user may have given it that, or one name in every match."""
    name = f"{root}/replacement"
    while editor.staging.holder(context.name, name):
        name += "_"
    primitives.set_name(editor, context, node=result, name=name)
