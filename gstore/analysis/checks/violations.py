"""Where a whole graph breaks some rules."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from gstore.analysis.checks.rules import Rules
from gstore.analysis.patterns import syntax
from gstore.analysis.patterns.search import RowMatch, bodies_under, matches
from gstore.analysis.search import matcher
from gstore.core.errors import Fault
from gstore.core.rows import MAIN, NodeRow
from gstore.tf.ops.registry import builtin_ops
from gstore.tf.state import State


def op_judge(state: State, rules: Rules) -> Callable[[str], str | None]:
    """A test that says which rule an op breaks. A call by a function's own name is judged by that one's body."""
    denied = {glob: matcher(glob) for glob in rules.deny_ops}
    allowed = None if rules.allow_ops is None else list(map(matcher, rules.allow_ops))

    @cache
    def broken_rule(op: str) -> str | None:
        glob = next((glob for glob, fits in denied.items() if fits(op)), None)
        is_allowed = allowed is None or any(fits(op) for fits in allowed)
        if (glob is None and is_allowed) or is_function(op):
            return None
        return "which allow_ops does not list" if glob is None else f"which deny_ops forbids with {glob!r}"

    def is_function(op: str) -> bool:
        return op in state.library and op not in builtin_ops()  # an op of that name would win

    return broken_rule


def breach(problem: str, body: str, *nodes: str, subject: str) -> Fault:
    return Fault("rule_broken", problem, nodes, body, subject=subject)


def op_violation(body: str, row: NodeRow, why: str) -> Fault:
    return breach(f"{row.name!r} has the op {row.op}, {why}", body, row.name, subject="op")


def pattern_violation(pattern: str, found: RowMatch) -> Fault:
    problem = f"{found.root.name!r} matches the denied pattern {pattern!r:.200}"
    return breach(problem, found.body, *(row.name for row in found.nodes), subject=pattern)


def violations(state: State, outermost: str, rules: Rules) -> Iterator[Fault]:
    if not rules:
        return
    broken_rule = op_judge(state, rules)
    patterns = {text: syntax.parse(text) for text in rules.deny}
    for body in bodies_under(state, outermost):
        columns = state.body(body).columns()
        for row in columns.rows(np.flatnonzero(columns.ops.where(broken_rule))):
            if not row.stand_in:
                yield op_violation(body, row, broken_rule(row.op) or "")
        for text, pattern in patterns.items():
            yield from (pattern_violation(text, found) for found in matches(state, body, pattern))
    if outermost != MAIN:
        return
    for key in rules.keep_signatures:
        if key not in state.stored.signatures:
            yield breach(f"there is no signature {key!r}, which the rules keep", MAIN, subject=f"signature {key!r}")
