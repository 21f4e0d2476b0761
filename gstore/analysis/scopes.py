"""Which of many like-named scopes differ from the rest, and how."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gstore.analysis.search import matcher
from gstore.analysis.subgraphs import Patterns, SubgraphSignature
from gstore.errors import listed
from gstore.reporting import report

_NUMBER = re.compile(r"_?\d+")


@dataclass(frozen=True)
class ScopeGroup:
    """Scopes of one family, such as `layer*`, that hold equivalent subgraphs.

    `differences` sets the first of them against the family's commonest group, and is empty for that group.
    """

    family: str
    signature: SubgraphSignature
    scopes: tuple[str, ...]
    differences: tuple[str, ...]


def scope_groups(patterns: Patterns, pattern: str | None) -> list[ScopeGroup]:
    """A family is the scopes that `pattern` matches, or else those whose names differ only in numbers."""
    members: dict[str, list[int]] = {}
    for node in sorted(range(len(patterns.names)), key=patterns.names.__getitem__):
        scope = patterns.names[node]
        while scope := scope.rpartition("/")[0]:
            members.setdefault(scope, []).append(node)
    families: dict[str, list[str]] = {}
    for scope in filter(matcher(pattern), members):
        if pattern is None or scope.count("/") == pattern.count("/"):
            families.setdefault(pattern or _NUMBER.sub("", scope), []).append(scope)

    found = []
    for done, (_, scopes) in enumerate(sorted(families.items())):
        report("Comparing scopes", done, len(families))
        if len(scopes) == 1 and pattern is None:
            continue
        family = pattern or max((_NUMBER.sub("*", scope) for scope in scopes), key=len)
        groups: dict[SubgraphSignature, list[str]] = {}
        for scope in sorted(scopes, key=lambda scope: (len(scope), scope)):
            groups.setdefault(patterns.signature(members[scope]), []).append(scope)
        ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
        usual = ranked[0][1][0]
        for signature, alike in ranked:
            both = (_by_inner_name(patterns, scope, members[scope]) for scope in (usual, alike[0]))
            found.append(
                ScopeGroup(family, signature, tuple(alike), tuple(_differences(*both)) if alike[0] != usual else ())
            )
    return found


_Described = dict[str, tuple[tuple[str, str], list[tuple[object, ...]]]]


def _by_inner_name(patterns: Patterns, scope: str, members: list[int]) -> _Described:
    names = {node: patterns.names[node][len(scope) + 1 :] for node in members}
    return {
        name: (
            patterns.labels[node],
            sorted((*link[:3], names[link[3]]) for link in patterns.links[node] if link[3] in names),
        )
        for node, name in names.items()
    }


def _differences(usual: _Described, this: _Described) -> Iterator[str]:
    shared = [name for name in this if name in usual]
    if 2 * len(shared) < min(len(usual), len(this)):  # the names inside do not line up, so count ops instead
        counts = Counter(label[0] for label, _ in this.values())
        counts.subtract(label[0] for label, _ in usual.values())
        changes = [f"{change:+} {op}" for op, change in sorted(counts.items()) if change]
        yield ", ".join(changes) or "the same ops, joined or set differently"
        return
    for verb, names in (("adds", this.keys() - usual.keys()), ("lacks", usual.keys() - this.keys())):
        if names:
            yield f"{verb} {listed(sorted(names), 3)}"
    for name in shared:
        if this[name][0][0] != usual[name][0][0]:
            yield f"{name!r} is {this[name][0][0]}, not {usual[name][0][0]}"
    same_op = [name for name in shared if this[name][0][0] == usual[name][0][0]]
    for what, index in (("attributes", 0), ("inputs", 1)):
        if names_ := [name for name in same_op if this[name][index] != usual[name][index]]:
            yield f"other {what} at {listed(names_, 3)}"
