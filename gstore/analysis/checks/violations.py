"""Finding every place where a graph breaks its rules."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from gstore.analysis.checks.rules import Rules
from gstore.analysis.patterns import syntax
from gstore.analysis.patterns.search import RowMatch, bodies_under, matches_under
from gstore.analysis.search import matcher
from gstore.core.errors import Fault
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.ops.registry import builtin_ops
from gstore.tf.state import State


def op_checker(state: State, rules: Rules) -> Callable[[str], str | None]:
    """Return a function that says which rule an op breaks, if any.

    An op that is a function's name breaks none, since that function's body is checked instead.
    """
    denied = {glob: matcher(glob) for glob in rules.deny_ops}
    allowed = None if rules.allow_ops is None else list(map(matcher, rules.allow_ops))

    @cache
    def broken_rule(op: str) -> str | None:
        """Return a clause that names the rule that forbids an op, or None if the op is allowed."""
        glob = next((glob for glob, fits in denied.items() if fits(op)), None)
        is_allowed = allowed is None or any(fits(op) for fits in allowed)
        keeps_the_rules = glob is None and is_allowed
        if keeps_the_rules or is_function(op):
            return None
        return "which allow_ops does not list" if glob is None else f"which deny_ops forbids with {glob!r}"

    def is_function(op: str) -> bool:
        """Return whether an op is a call of a library function by its name."""
        return op in state.library and op not in builtin_ops()  # a built-in op hides a function of the same name

    return broken_rule


def violation(problem: str, body: str, *nodes: str, subject: str) -> Fault:
    """Return the fault for a broken rule."""
    return Fault("rule_broken", problem, nodes, body, subject=subject)


def op_violation(body: str, row: NodeRow, reason: str) -> Fault:
    """Return the fault for a node whose op is forbidden. `reason` is the clause that `op_checker` gives."""
    return violation(f"{row.name!r} has the op {row.op}, {reason}", body, row.name, subject="op")


def pattern_violation(pattern: str, found: RowMatch) -> Fault:
    """Return the fault for a match of a denied pattern."""
    problem = f"{found.root.name!r} matches the denied pattern {pattern!r:.200}"
    return violation(problem, found.body, *(row.name for row in found.nodes), subject=pattern)


def violations(state: State, outermost: str, rules: Rules) -> Iterator[Fault]:
    """Yield every violation of the rules in a function, or in the main graph with its functions and signatures."""
    if not rules:
        return
    broken_rule = op_checker(state, rules)
    denied = {text: matches_under(state, outermost, syntax.parse(text)) for text in rules.deny}
    for body in bodies_under(state, outermost):
        columns = state.body(body).columns()
        for row in columns.rows(np.flatnonzero(columns.ops.where(broken_rule))):
            if not row.stand_in:
                yield op_violation(body, row, broken_rule(row.op) or "")
        for text, by_body in denied.items():
            yield from (pattern_violation(text, found) for found in by_body[body])
    if outermost != MAIN:
        return
    for key in rules.keep_signatures:
        if key not in state.stored.signatures:
            yield violation(f"there is no signature {key!r}, which the rules keep", MAIN, subject=f"signature {key!r}")
