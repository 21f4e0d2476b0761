"""Which of many like-named scopes differ from the rest, and how."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gstore.analysis.search import matcher
from gstore.analysis.subgraphs import EdgePorts, Label, LabelledBody, SubgraphSignature
from gstore.core.errors import Advice, listed
from gstore.core.reporting import report

_NUMBER = re.compile(r"_?\d+")
_OTHER_SCOPES = Advice("compare other scopes with pattern=", "compare other scopes with --match")


@dataclass(frozen=True)
class ScopeGroup:
    """Name scopes that hold equivalent subgraphs.

    `family` is a pattern such as `layer*`, and `scopes` are those of its members that have the subgraph `signature`.
    `differences` says how the first of them differs from the family's commonest group, and is empty for that group.
    """

    family: str
    signature: SubgraphSignature
    scopes: tuple[str, ...]
    differences: tuple[str, ...]


class _InnerNode(NamedTuple):
    """A node as seen from inside its scope: inputs from outside are left out, and names lack the scope."""

    label: Label
    inputs: list[tuple[EdgePorts, str]]  # with each producer's name


_Contents = dict[str, _InnerNode]  # by name within the scope


def scope_groups(labelled: LabelledBody, pattern: str | None) -> list[ScopeGroup]:
    """Group the scopes of each family by signature, commonest first.

    A family is the scopes that `pattern` matches, or else those whose names differ only in numbers.
    """
    members = _members_by_scope(labelled.names)
    families = _numbered_families(members) if pattern is None else _matching_family(members, pattern)
    found: list[ScopeGroup] = []
    for done, family in enumerate(families):
        report("Comparing scopes", done, len(families))
        found += _groups_of_family(labelled, members, family)
    return found


def _members_by_scope(names: list[str]) -> dict[str, list[int]]:
    """Map each scope to the positions of the nodes at any depth below it, sorted by name."""
    members = defaultdict(list)
    for node in sorted(range(len(names)), key=names.__getitem__):
        scope, _, _ = names[node].rpartition("/")
        while scope:
            members[scope].append(node)
            scope, _, _ = scope.rpartition("/")
    return members


class _Family(NamedTuple):
    """Scopes that are compared with each other, under a name such as `layer*`."""

    name: str
    scopes: list[str]


def _numbered_families(scopes: Collection[str]) -> list[_Family]:
    """Return the families of two or more scopes whose names differ only in numbers."""
    stems = _replace_numbers("", scopes)
    starred = _replace_numbers("*", scopes)
    by_stem = defaultdict(list)
    for scope in scopes:
        by_stem[stems[scope]].append(scope)
    families = []
    for _, alike in sorted(by_stem.items()):
        if len(alike) > 1:
            name = max((starred[scope] for scope in alike), key=len)  # the first of a series often has no number
            families.append(_Family(name, alike))
    return families


def _replace_numbers(replacement: str, scopes: Collection[str]) -> dict[str, str]:
    """Map each scope to its name with `replacement` in place of every number.

    Each result builds on that of the parent scope, since names can be very deep.
    """
    replaced = {"": ""}
    for scope in sorted(scopes, key=len):
        parent, slash, last = scope.rpartition("/")
        replaced[scope] = replaced[parent] + slash + _NUMBER.sub(replacement, last)
    return replaced


def _matching_family(scopes: Iterable[str], pattern: str) -> list[_Family]:
    """Return the family of the scopes that match a pattern, in a list that is empty if none does.

    Scopes below the pattern's own level are left out, though a star would match them.
    """
    fits = matcher(pattern)
    matching = [scope for scope in scopes if fits(scope) and scope.count("/") == pattern.count("/")]
    return [_Family(pattern, matching)] if matching else []


def _groups_of_family(labelled: LabelledBody, members: dict[str, list[int]], family: _Family) -> Iterator[ScopeGroup]:
    """Yield a group for each signature among a family's scopes, commonest first."""
    alike: dict[SubgraphSignature, list[str]] = defaultdict(list)
    for scope in sorted(family.scopes, key=lambda scope: (len(scope), scope)):  # so that 9 comes before 10
        alike[labelled.signature(members[scope], _OTHER_SCOPES)].append(scope)

    def contents(signature: SubgraphSignature) -> _Contents:
        """Return the nodes of the first scope that has this signature."""
        scope = alike[signature][0]
        return _contents(labelled, scope, members[scope])

    commonest, *rarer = sorted(alike, key=lambda signature: len(alike[signature]), reverse=True)
    yield ScopeGroup(family.name, commonest, tuple(alike[commonest]), differences=())
    for signature in rarer:
        differences = _differences(contents(commonest), contents(signature))
        yield ScopeGroup(family.name, signature, tuple(alike[signature]), tuple(differences))


def _contents(labelled: LabelledBody, scope: str, members: list[int]) -> _Contents:
    """Return a scope's nodes as seen from inside it, by their names within the scope."""
    names = {node: labelled.names[node].removeprefix(f"{scope}/") for node in members}
    contents = {}
    for node, name in names.items():
        inputs = [(link.ports, names[link.producer]) for link in labelled.links[node] if link.producer in names]
        contents[name] = _InnerNode(labelled.labels[node], sorted(inputs))
    return contents


def _differences(usual: _Contents, odd: _Contents) -> Iterator[str]:
    """Yield phrases that say how the odd scope differs from the usual one."""
    shared = [name for name in odd if name in usual]
    names_line_up = 2 * len(shared) >= min(len(usual), len(odd))
    if not names_line_up:
        yield _op_differences(usual, odd)
        return

    added = sorted(odd.keys() - usual.keys())
    if added:
        yield f"adds {listed(added, 3)}"
    lacking = sorted(usual.keys() - odd.keys())
    if lacking:
        yield f"lacks {listed(lacking, 3)}"

    same_op = []
    for name in shared:
        if odd[name].label.op == usual[name].label.op:
            same_op.append(name)
        else:
            yield f"{name!r} is {odd[name].label.op}, not {usual[name].label.op}"
    other_attrs = [name for name in same_op if odd[name].label != usual[name].label]
    if other_attrs:
        yield f"other attributes at {listed(other_attrs, 3)}"
    other_inputs = [name for name in same_op if odd[name].inputs != usual[name].inputs]
    if other_inputs:
        yield f"other inputs at {listed(other_inputs, 3)}"


def _op_differences(usual: _Contents, odd: _Contents) -> str:
    """Say how many more or fewer nodes of each op the odd scope has."""
    surplus = Counter(node.label.op for node in odd.values())
    surplus.subtract(node.label.op for node in usual.values())
    changes = [f"{count:+} {op}" for op, count in sorted(surplus.items()) if count != 0]
    return ", ".join(changes) or "the same ops, joined or set differently"
