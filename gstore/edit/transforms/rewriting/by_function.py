"""A rewrite whose replacements a user's function builds. The log gets what that built, so it replays without it."""

from collections.abc import Callable, Iterable

from gstore.analysis.patterns.search import RowMatch
from gstore.edit.context import EditContext
from gstore.edit.editor import Editor
from gstore.edit.handles import Handle, NodeLike
from gstore.edit.transforms.rewriting.replacing import Replacement
from gstore.edit.transforms.rewriting.rewrite import TakenMatches, find_matches, replace_matches, replacement_of
from gstore.edit.verbs import primitives
from gstore.edit.verbs.call import Call

# Takes the matches of one body, and returns for each a function that builds the replacement or returns None.
Builders = Callable[[EditContext, list[RowMatch]], Iterable[Callable[[], NodeLike | None]]]


def rewrite_by_function(editor: Editor, context: EditContext, pattern: str, builders: Builders) -> int:
    """Replace each match of the pattern by what a user's function builds, and return how many were replaced."""
    editor.apply(explicit=True)
    count = 0
    with editor.atomic():
        for body, in_body in find_matches(editor, context, pattern=pattern).items():
            if in_body:
                count += _rewrite_body(editor, context.within(body), in_body, builders)
    return count


def _rewrite_body(editor: Editor, context: EditContext, found: list[RowMatch], builders: Builders) -> int:
    """Build and apply the replacements for one body's matches, and return how many were replaced."""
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
            _give_temporary_name(editor, context, result, row_match.root.name)
        taken.add(row_match)
        tensor = Call(editor, context, replace_matches.name).tensor(result)
        replacements.append(replacement_of(row_match, [handle.name for handle in made], tensor))
    if replacements:
        replace_matches(editor, context, replacements=replacements)
    return len(replacements)


def _give_temporary_name(editor: Editor, context: EditContext, result: Handle, root: str) -> None:
    """Give a replacement's result a temporary name of its own, until it takes the root's.

    The user may have given it the root's name already, or the same name in every match.
    """
    name = f"{root}/replacement"
    while editor.staging.node_named(context.name, name):
        name += "_"
    primitives.set_name(editor, context, node=result, name=name)
