"""Giving a graph the rules that its later commits are held to."""

from dataclasses import asdict

from gstore.analysis.checks.rules import Rules, checked_rules, rules_of, with_rules
from gstore.core.errors import did_you_mean
from gstore.edit.context import Site
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import Parameter
from gstore.tf.ops.registry import builtin_ops


@verb(rules=Parameter(dict, "an object", take=lambda call, given: checked_rules(given), log=asdict))
def set_rules(site: Site, rules: Rules) -> None:
    for key in rules.keep_signatures:
        site.state.signatures.require(key)
    known = rules_of(site.state.reader).deny_ops
    for op in rules.deny_ops:
        is_a_name = "*" not in op and "?" not in op
        if is_a_name and op not in known and site.state.ops.get(op) is None:
            site.warn("unknown_op", f"the rules deny {op!r}, which is no known op{did_you_mean(op, builtin_ops())}")
    step = site.step()
    step.write(with_rules(rules))
    step.apply()
