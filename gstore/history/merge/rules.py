"""Merging a graph's rules. Another graph's work may tighten them, and never lifts them."""

from collections.abc import Iterable, Sequence
from functools import reduce

from gstore.analysis.checks.rules import Rules, rule_writes, rules_of
from gstore.analysis.search import matcher
from gstore.core.errors import Advice
from gstore.core.reader import GraphReader
from gstore.core.reporting import warning
from gstore.core.rows import MAIN
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.workspace import Workspace

_LIFT_THEM_HERE = Advice("to lift them here too, use set_rules()", "to lift them here too, use `gstore rules`")


def merge_rules(workspace: Workspace, bases: Iterable[GraphReader], theirs: GraphReader, label: str) -> None:
    """Add to the workspace's rules what `theirs` has added since the bases. Warn of that, and of what it has lifted."""
    base = reduce(strictest, map(rules_of, bases))
    our_rules, their_rules = rules_of(workspace.overlay), rules_of(theirs)
    if their_rules == base:
        return
    merged = tightened(our_rules, base, their_rules)
    if merged != our_rules:
        write_rules(workspace, merged)
        workspace.warnings.append(warning("rules_changed", f"this takes over the rules that {label} has added"))
    if lifts(base, their_rules) and lifts(our_rules, their_rules):
        problem = f"{label} has lifted rules, which this graph keeps"
        workspace.warnings.append(warning("rules_kept", problem, advice=_LIFT_THEM_HERE))


def keep_rules(workspace: Workspace) -> None:
    """Put back the head's rules that the workspace has lost by taking another graph's content."""
    before, after = rules_of(workspace.overlay.head), rules_of(workspace.overlay)
    if lifts(before, after):
        write_rules(workspace, strictest(before, after))


def write_rules(workspace: Workspace, rules: Rules) -> None:
    """Store rules in the workspace."""
    builder = DeltaBuilder(workspace, MAIN)
    builder.write(rule_writes(rules))
    builder.apply()


def lifts(old: Rules, new: Rules) -> bool:
    """Return whether the new rules may allow something that the old ones refuse."""
    pairs = (old.deny_ops, new.deny_ops), (old.deny, new.deny), (old.keep_signatures, new.keep_signatures)
    loses_an_entry = any(set(before) - set(after) for before, after in pairs)
    allowed = ["*"] if new.allow_ops is None else new.allow_ops
    allows_nans = old.deny_nans and not new.deny_nans
    return loses_an_entry or allows_nans or _within(allowed, old.allow_ops) != list(allowed)


def strictest(one: Rules, other: Rules) -> Rules:
    """Return the rules that refuse all that either of the two refuses."""
    return tightened(one, Rules(), other)


def tightened(ours: Rules, base: Rules, theirs: Rules) -> Rules:
    """Return our rules with the restrictions that `theirs` has added to `base`.

    >>> tightened(Rules(deny_ops=["Elu"]), Rules(deny_ops=["Elu", "Exp"]), Rules(deny_ops=["Exp", "Tanh"])).deny_ops
    ['Elu', 'Tanh']
    """
    return Rules(
        deny_ops=_with_additions(ours.deny_ops, base.deny_ops, theirs.deny_ops),
        allow_ops=_narrowed(ours.allow_ops, base.allow_ops, theirs.allow_ops),
        deny=_with_additions(ours.deny, base.deny, theirs.deny),
        keep_signatures=_with_additions(ours.keep_signatures, base.keep_signatures, theirs.keep_signatures),
        deny_nans=ours.deny_nans or (theirs.deny_nans and not base.deny_nans),
    )


def _with_additions(ours: Sequence[str], base: Sequence[str], theirs: Sequence[str]) -> list[str]:
    """Return our entries, and then those that `theirs` has added."""
    old = set(base)
    return list(dict.fromkeys([*ours, *(entry for entry in theirs if entry not in old)]))


def _narrowed(
    ours: Sequence[str] | None, base: Sequence[str] | None, theirs: Sequence[str] | None
) -> Sequence[str] | None:
    """Return our allowed ops without those that `theirs` has stopped allowing. None allows every op."""
    if theirs is None or (base is not None and _within(base, theirs) == list(base)):
        return ours
    if ours is None:
        return theirs
    added_by_us = set(ours) - set(_within(ours, base))
    kept = added_by_us.union(_within(ours, theirs))
    return list(dict.fromkeys([*(glob for glob in ours if glob in kept), *_within(theirs, ours)]))


def _within(globs: Sequence[str], allowed: Sequence[str] | None) -> list[str]:
    """Return the globs of which every op is sure to be allowed.

    >>> _within(["Relu", "Relu*", "Conv?D", "Tanh"], ["Relu?", "Relu", "Conv*"])
    ['Relu', 'Conv?D']
    """
    if allowed is None:
        return list(globs)
    listed = set(allowed)
    tests = [(matcher(each), "?" in each) for each in allowed if "*" in each or "?" in each]

    def is_allowed(glob: str) -> bool:
        """Return whether one allowed glob covers this one. A `?` does not cover a `*`."""
        return glob in listed or any(fits(glob) and not (takes_one and "*" in glob) for fits, takes_one in tests)

    return list(filter(is_allowed, globs))
