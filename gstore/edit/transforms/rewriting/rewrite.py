"""Replacing every match of a pattern."""

from collections.abc import Iterable, Iterator
from typing import Any

from gstore.analysis.patterns import syntax, tree
from gstore.analysis.patterns.search import RowMatch, bodies_under, matches
from gstore.analysis.patterns.tree import Anything, Either, Named, Op, Pattern, Port
from gstore.core import limits
from gstore.core.errors import FormatError, did_you_mean
from gstore.core.inputs import Input, spell
from gstore.edit.context import EditContext
from gstore.edit.transforms.rewriting.making import Maker
from gstore.edit.transforms.rewriting.taking_over import Replacement, take_over
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import NameTranslation, Parameter, text


@verb(pattern=text("pattern", limits.PATTERN_BYTES), replacement=text("replacement", limits.PATTERN_BYTES))
def rewrite(context: EditContext, pattern: str, replacement: str) -> int:
    sought = parse_to_replace(pattern)
    wanted = syntax.parse_replacement(replacement)
    _check_replacement(wanted, tree.always_bound(sought))
    count = 0
    for body in bodies_under(context.state, context.name):
        found = list(apart(matches(context.state, body, sought)))
        if found:
            _replace_all(context.within(body), found, wanted)
        count += len(found)
    return count


def parse_to_replace(pattern: str) -> Pattern:
    sought = syntax.parse(pattern)
    pending = [sought]
    for part in pending:
        if isinstance(part, Port) and part.port:
            raise FormatError.of("bad_pattern", "a rewrite replaces a whole node, so its root can have no port")
        if not isinstance(part, Op):
            pending += tree.children(part)
    return sought


def apart(found: Iterable[RowMatch]) -> Iterator[RowMatch]:
    """Leave out each match that overlaps an earlier one. Two may share nodes, as long as neither's root is one."""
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
        return match.root.id in self._nodes or any(row.id in self._roots for row in (*match.nodes, *match.passed))

    def add(self, match: RowMatch) -> None:
        self._roots.add(match.root.id)
        self._nodes.update(row.id for row in (*match.nodes, *match.passed))


def replacement_of(match: RowMatch, made: list[str], tensor: str) -> Replacement:
    return Replacement(match.root.name, [row.name for row in (*match.nodes[1:], *match.passed)], made, tensor)


def _check_replacement(wanted: Pattern, bound: set[str]) -> None:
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
    maker = Maker(context, {read.src for match in found for read in match.tensors.values()})
    replacements = []
    for match in found:
        made: list[str] = []
        read = _built(maker, wanted, match.root.name, dict(match.tensors), made)
        replacements.append(replacement_of(match, made, spell(*read)))
    maker.add_all()
    take_over(context, replacements)


def _built(maker: Maker, wanted: Pattern, scope: str, tensors: dict[str, Input], made: list[str]) -> Input:
    reads = [_built(maker, child, scope, tensors, made) for child in tree.children(wanted)]
    match wanted:
        case Op(ops=(op,), attrs=attrs):
            read = maker.build(scope, op, reads, attrs)
            made.append(read.src)
            return read
        case Port(port=port):
            return maker.output(reads[0].src, port)
        case Named(name=name):
            tensors[name] = reads[0]
            return reads[0]
    assert isinstance(wanted, Anything) and wanted.name
    return tensors[wanted.name]


def _take_replacements(call: Call, given: Any) -> list[Replacement]:
    return [_take_replacement(call, each) for each in given]


def _take_replacement(call: Call, given: Any) -> Replacement:
    each = given if isinstance(given, Replacement) else Replacement(**given)
    root, tensor = call.tensor(str(each.root)), call.tensor(str(each.tensor))
    return Replacement(root, list(map(str, each.matched)), list(map(str, each.made)), tensor)


def _carry_replacements(names: NameTranslation, logged: list[dict[str, Any]]) -> list[dict[str, Any]]:
    carried = []
    for root, matched, made, tensor in (Replacement(**each) for each in logged):
        matched_now = [names.node(name) for name in matched]
        made_now = [names.node(name) for name in made]
        carried.append(Replacement(names.node(root), matched_now, made_now, names.tensor(tensor))._asdict())
    return carried


_REPLACEMENTS = Parameter(
    list,
    "a list",
    take=_take_replacements,
    log=lambda taken: [each._asdict() for each in taken],
    translate=_carry_replacements,
)


@verb(replacements=_REPLACEMENTS)
def replace_matches(context: EditContext, replacements: list[Replacement]) -> None:
    """The last step of a rewrite by function, whose new nodes the edits before it have added."""
    take_over(context, replacements)
