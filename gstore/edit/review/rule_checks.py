"""Refusing a change that adds a violation of the graph's rules."""

from collections.abc import Iterable
from dataclasses import replace

from gstore.analysis.checks.new_violations import StateChange, new_violations
from gstore.analysis.checks.rules import Rules
from gstore.core.errors import Advice, MutationError


def refuse_new_violations(change: StateChange, rule_sets: Iterable[Rules], advice: Advice) -> None:
    """Raise MutationError with each violation of these rules that the change adds."""
    faults = {fault: None for rules in dict.fromkeys(rule_sets) for fault in new_violations(change, rules)}
    if faults:
        raise MutationError(*(replace(fault, advice=advice) for fault in faults))
