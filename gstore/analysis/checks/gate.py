"""The whole of `View.check`: a graph's findings, held to rules, and against an earlier model."""

from collections.abc import Iterator
from dataclasses import replace

from gstore.analysis.checks import graph
from gstore.analysis.checks.clients import client_breaks
from gstore.analysis.checks.new_violations import kept_signature_changes
from gstore.analysis.checks.rules import Rules, rules_of
from gstore.analysis.checks.violations import violations
from gstore.analysis.patterns.search import bodies_under
from gstore.analysis.search import matcher
from gstore.core.errors import Advice, Fault
from gstore.core.rows import MAIN
from gstore.tf.ops.registry import builtin_ops
from gstore.tf.state import State

_LEAST_LIKENESS = 0.8  # of a misspelt name to the right one, as difflib measures it
_GIVE_A_BASELINE = Advice("pass the earlier model as against=", "give the earlier model as --against")


def check(state: State, body: str, rules: Rules, baseline: State | None) -> list[Fault]:
    """Return the violations of the rules, what would break a client of the baseline, and the graph's own findings."""
    found = list(violations(state, body, rules))
    if body == MAIN:
        found += _kept_signatures(state.stored, rules, baseline)
    if baseline is not None:
        reported = {fault.subject for fault in found}
        found += [fault for fault in client_breaks(baseline, state.stored) if fault.subject not in reported]
    found += _idle_denials(state, rules)
    found += graph.check(state, body)
    return sorted(found, key=lambda fault: fault.severity != "error")


def _kept_signatures(state: State, rules: Rules, baseline: State | None) -> Iterator[Fault]:
    """Yield the changes to the signatures that the rules keep, or an error for each that there is no way to tell of.

    The graph's own rules need no baseline, since every commit was held to them.
    """
    held_at_commits = rules_of(state.reader).keep_signatures
    for key in filter(state.signatures.__contains__, rules.keep_signatures):
        if baseline is not None:
            yield from kept_signature_changes(baseline, state, key)
        elif key not in held_at_commits:
            problem = f"the rules keep signature {key!r}, and there is no earlier model to compare it with"
            yield Fault("no_baseline", problem, advice=_GIVE_A_BASELINE, subject=f"signature {key!r}")


def _idle_denials(state: State, rules: Rules) -> Iterator[Fault]:
    """Yield a finding for each entry of `deny_ops` that fits no op. It is an error if it looks misspelt."""
    import difflib  # noqa: PLC0415  (only rules need it)

    if not rules.deny_ops:
        return
    in_graph = (op for body in bodies_under(state, MAIN) for op in state.body(body).columns().ops.in_use())
    known = {*builtin_ops(), *state.custom_ops, *in_graph}
    by_folded = {op.casefold(): op for op in sorted(known)}
    for glob in rules.deny_ops:
        if glob in known or any(map(matcher(glob), known)):
            continue
        fault = Fault("no_such_op", f"the rules deny {glob!r}, which fits no known op", subject=glob)
        close = difflib.get_close_matches(glob.strip("*").casefold(), by_folded, 1, _LEAST_LIKENESS)
        if close:
            yield replace(fault, message=f"{fault.message}; did you mean {by_folded[close[0]]!r}?")
        else:
            yield replace(fault, severity="warning")
