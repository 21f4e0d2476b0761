"""Replacing every match of a pattern."""

from collections.abc import Iterable, Iterator
from typing import Any

from gstore.analysis.patterns import syntax, tree
from gstore.analysis.patterns.search import RowMatch, matches_under
from gstore.analysis.patterns.tree import Anything, Either, Named, Op, Pattern, Port
from gstore.core import limits
from gstore.core.errors import FormatError, did_you_mean
from gstore.core.inputs import Input, spell
from gstore.edit.context import EditContext
from gstore.edit.transforms.rewriting.node_factory import NodeFactory, usual_name
from gstore.edit.transforms.rewriting.replacing import Replacement, replace_roots
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import NameTranslation, Parameter, text


@verb(pattern=text("pattern", limits.PATTERN_BYTES), replacement=text("replacement", limits.PATTERN_BYTES))
def rewrite(context: EditContext, pattern: str, replacement: str) -> int:
    """Replace each match of `pattern` by the nodes that `replacement` describes, and return how many were replaced."""
    sought = parse_to_replace(pattern)
    wanted = syntax.parse_replacement(replacement)
    _check_replacement(wanted, tree.always_bound(sought))
    count = 0
    for body, in_body in matches_under(context.state, context.name, sought).items():
        found = list(_non_overlapping(in_body))
        if found:
            _replace_all(context.within(body), found, wanted)
        count += len(found)
    return count


def parse_to_replace(pattern: str) -> Pattern:
    """Parse a pattern whose matches are to be replaced. Refuse a root with a port other than 0."""
    sought = syntax.parse(pattern)
    pending = [sought]
    for part in pending:  # the list grows, down to the outermost ops
        if isinstance(part, Port) and part.port:
            raise FormatError.of("bad_pattern", "a rewrite replaces a whole node, so its root can have no port")
        if not isinstance(part, Op):
            pending += tree.children(part)
    return sought


def _non_overlapping(found: Iterable[RowMatch]) -> Iterator[RowMatch]:
    """Yield the matches that overlap no earlier one. Two may share nodes, as long as neither's root is shared."""
    taken = TakenMatches()
    for match in found:
        if not taken.overlaps(match):
            taken.add(match)
            yield match


class TakenMatches:
    """The matches of one body that are being replaced."""

    def __init__(self) -> None:
        self._roots: set[int] = set()
        self._nodes: set[int] = set()

    def overlaps(self, match: RowMatch) -> bool:
        """Return whether the match contains a taken match's root, or has its own root in a taken match."""
        return match.root.id in self._nodes or any(row.id in self._roots for row in (*match.nodes, *match.identities))

    def add(self, match: RowMatch) -> None:
        """Record that the match is being replaced."""
        self._roots.add(match.root.id)
        self._nodes.update(row.id for row in (*match.nodes, *match.identities))


def replacement_of(match: RowMatch, made: list[str], tensor: str) -> Replacement:
    """Return the record that replaces a match by `tensor`, for which the nodes in `made` were added."""
    return Replacement(match.root.name, [row.name for row in (*match.nodes[1:], *match.identities)], made, tensor)


def _check_replacement(wanted: Pattern, bound: set[str]) -> None:
    """Refuse a replacement with wildcards or alternatives, or with a name that not every match binds."""
    for child in tree.children(wanted):
        _check_replacement(child, bound)
    match wanted:
        case Named(name=name):
            bound.add(name)
        case Anything(name=str(name)) if name not in bound:
            problem = f"the replacement uses {name!r}, which not every match has{did_you_mean(name, bound)}"
            raise FormatError.of("bad_pattern", problem)
        case Anything(name=None) | Either() | Op(takes_more=True) | Op(ops=() | (_, _, *_)):
            raise FormatError.of("bad_pattern", "a replacement says exactly what to build, so it has no _, *_ or |")


def _replace_all(context: EditContext, found: list[RowMatch], wanted: Pattern) -> None:
    """Build the replacement for each match of one body, and put it in the match's place."""
    sources = {read.src for match in found for read in match.tensors.values()}
    ops = {op for part in tree.parts(wanted) if isinstance(part, Op) for op in part.ops}
    factory = NodeFactory(context, sources | {usual_name(match.root.name, op) for match in found for op in ops})
    replacements = []
    for match in found:
        made: list[str] = []
        read = _build(factory, wanted, match.root.name, dict(match.tensors), made)
        replacements.append(replacement_of(match, made, spell(*read)))
    factory.add_all()
    replace_roots(context, replacements)


def _build(factory: NodeFactory, wanted: Pattern, scope: str, tensors: dict[str, Input], made: list[str]) -> Input:
    """Build the nodes of a replacement pattern within `scope`, and return its tensor.

    The new nodes' names are added to `made`, and the tensors that the pattern names to `tensors`.
    """
    reads = [_build(factory, child, scope, tensors, made) for child in tree.children(wanted)]
    match wanted:
        case Op(ops=(op,), attrs=attrs):
            read = factory.build(scope, op, reads, attrs)
            made.append(read.src)
            return read
        case Port(port=port):
            return factory.output(reads[0].src, port)
        case Named(name=name):
            tensors[name] = reads[0]
            return reads[0]
    assert isinstance(wanted, Anything) and wanted.name
    return tensors[wanted.name]


def _take_replacements(call: Call, given: Any) -> list[Replacement]:
    """Convert the `replacements` argument into a list of `Replacement`."""
    return [_take_replacement(call, each) for each in given]


def _take_replacement(call: Call, given: Any) -> Replacement:
    """Convert one replacement, which is given as a `Replacement` or in its logged form."""
    each = given if isinstance(given, Replacement) else Replacement(**given)
    root = call.tensor(str(each.root))
    tensor = call.tensor(str(each.tensor))
    return Replacement(root, list(map(str, each.matched)), list(map(str, each.made)), tensor)


def _translate_replacements(names: NameTranslation, logged: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return logged replacements with their names translated, to replay them on another graph."""
    translated = []
    for root, matched, made, tensor in (Replacement(**each) for each in logged):
        matched_now = [names.node(name) for name in matched]
        made_now = [names.node(name) for name in made]
        translated.append(Replacement(names.node(root), matched_now, made_now, names.tensor(tensor))._asdict())
    return translated


_REPLACEMENTS = Parameter(
    list,
    "a list",
    take=_take_replacements,
    log=lambda taken: [each._asdict() for each in taken],
    translate=_translate_replacements,
)


@verb(pattern=text("pattern", limits.PATTERN_BYTES))
def find_matches(context: EditContext, pattern: str) -> dict[str, list[RowMatch]]:
    """Return the matches of a pattern by body. This begins a rewrite by function, and changes nothing.

    It is logged so that a rebase can tell whether the pattern still has the same matches.
    """
    return matches_under(context.state, context.name, parse_to_replace(pattern))


@verb(replacements=_REPLACEMENTS)
def replace_matches(context: EditContext, replacements: list[Replacement]) -> None:
    """Put nodes that earlier edits have added in place of the matches. This ends a rewrite by function."""
    replace_roots(context, replacements)
