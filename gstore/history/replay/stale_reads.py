"""Finding the things that a script has looked at, and that are different on the new base.

Any value that the script gave afterwards may have been computed from them.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gstore.analysis.patterns import syntax
from gstore.analysis.patterns.search import bodies_under, matches
from gstore.core.errors import Conflict, NotFoundError
from gstore.core.rows import MAIN
from gstore.core.values import Origin
from gstore.history.compare.canonical_nodes import canonical_nodes_of, stem
from gstore.history.replay.edit_conflicts import EditConflict, fingerprint, node_text, variable_text
from gstore.history.replay.name_translation import LeftOut, NameTranslator
from gstore.tf.state import State, ValueRead


class _Value(NamedTuple):
    """A value as a conflict shows it, with a constant's attributes, since the text may round them."""

    text: str | None
    attrs: bytes = b""


_ABSENT = _Value(None)


def changed_value(names: NameTranslator, read: ValueRead) -> EditConflict | None:
    """Return a conflict if a variable or a constant that a script has read has another value now, or is gone."""
    base = _value(names.pairing.then.state, read)
    now, theirs = read, _ABSENT
    with suppress(NotFoundError, LeftOut):
        if read.function is None:
            now = ValueRead(names.variable(read.name))
        else:
            in_body = names.within(read.function)
            now = ValueRead(in_body.node(read.name), in_body.body)
        theirs = _value(names.pairing.now.state, now)
    if base in (_ABSENT, theirs):
        return None
    conflict = Conflict(now.function or MAIN, now.name, "value", base.text, base.text, theirs.text)
    problem = f"it may be computed from {now.name!r}, which was {base.text} and is {theirs.text or 'gone'} now"
    return EditConflict(conflict, fingerprint(theirs), problem)


def _value(state: State, read: ValueRead) -> _Value:
    """Return the value that a variable or a constant has in one state."""
    if read.function is None:
        variable = state.variables.find(read.name)
        return _Value(variable_text(state, variable)) if variable else _ABSENT
    row = state.body(read.function).node(read.name)
    if row is None:
        return _ABSENT
    attrs = canonical_nodes_of(state).of(row.op, row.attrs).attrs
    return _Value(node_text(row, attrs), attrs)


def changed_matches(names: NameTranslator, pattern: str) -> Iterator[EditConflict]:
    """Yield a conflict for each node that a rewrite function's pattern matches in only one of the two graphs."""
    expected = set()
    for function, name in _roots(names.pairing.then.state, names.old_body, pattern):
        with suppress(NotFoundError, LeftOut):  # an edit of a node that is gone has its own conflict
            in_body = names.within(function)
            expected.add(Origin(in_body.body, in_body.node(name)))
    found = set(_roots(names.pairing.now.state, names.body, pattern))
    for place in sorted(expected ^ found):
        base, theirs = (None, pattern) if place in found else (pattern, None)
        change = "now matches" if place in found else "no longer matches"
        problem = f"the pattern of its rewrite function {change} {place.name!r}, and the function cannot be run again"
        conflict = Conflict(place.function, place.name, "match", base, base, theirs)
        yield EditConflict(conflict, fingerprint(change, stem(place.name)), problem)


def _roots(state: State, body: str, pattern: str) -> Iterator[Origin]:
    """Yield the root of each match of a pattern, in a body and in those that it stands for."""
    sought = syntax.parse(pattern)
    for each in bodies_under(state, body):
        yield from (Origin(each, match.root.name) for match in matches(state, each, sought))
