"""A rewrite whose replacements a user's function builds. The log gets what that built, so it replays without it."""

from collections.abc import Callable, Iterable

from gstore.analysis.patterns.search import RowMatch, bodies_under, matches
from gstore.edit.context import Site
from gstore.edit.editor import Editor
from gstore.edit.handles import Handle, NodeLike
from gstore.edit.transforms.rewriting.rewrite import Taken, parse_to_replace, replace_matches, replacement_of
from gstore.edit.transforms.rewriting.taking_over import Replacement
from gstore.edit.verbs import primitives
from gstore.edit.verbs.call import Call

# Given the matches of one body, it returns a function for each, which builds the replacement or returns None.
Builders = Callable[[Site, list[RowMatch]], Iterable[Callable[[], NodeLike | None]]]


def rewrite_by_function(editor: Editor, site: Site, pattern: str, builders: Builders) -> int:
    sought = parse_to_replace(pattern)
    editor.apply(explicit=True)
    found = {body: matches(site.state, body, sought) for body in bodies_under(site.state, site.name)}
    with editor.whole():
        return sum(_rewrite_body(editor, site.within(body), each, builders) for body, each in found.items() if each)


def _rewrite_body(editor: Editor, site: Site, found: list[RowMatch], builders: Builders) -> int:
    taken = Taken()
    replacements: list[Replacement] = []
    for row_match, build in zip(found, builders(site, found), strict=True):
        if taken.overlaps(row_match):
            continue
        first = len(editor.handles)
        result = build()
        made = editor.handles.added_since(first, site.name)
        if result is None:
            for handle in made:
                primitives.remove_node(editor, site, node=handle)
            continue
        if isinstance(result, Handle) and result in made:
            _set_aside(editor, site, result, row_match.root.name)
        taken.add(row_match)
        tensor = Call(editor, site, replace_matches.name).tensor(result)
        replacements.append(replacement_of(row_match, [handle.name for handle in made], tensor))
    if replacements:
        replace_matches(editor, site, replacements=replacements)
    return len(replacements)


def _set_aside(editor: Editor, site: Site, result: Handle, root: str) -> None:
    """The result is about to take the root's name. So the user may have given it that, or one name in every match."""
    name = f"{root}/replacement"
    while editor.staging.holder(site.name, name):
        name += "_"
    primitives.set_name(editor, site, node=result, name=name)
