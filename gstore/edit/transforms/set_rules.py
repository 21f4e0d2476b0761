"""Giving a graph the rules that its later commits are held to."""

from gstore.analysis.checks.rules import Rules, as_json, checked_rules, rule_writes, rules_of
from gstore.core.errors import did_you_mean
from gstore.edit.context import EditContext
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import Parameter
from gstore.tf.ops.registry import builtin_ops


@verb(rules=Parameter(dict, "an object", take=lambda call, given: checked_rules(given), log=as_json))
def set_rules(context: EditContext, rules: Rules) -> None:
    """Store the graph's rules, and warn of each newly denied op that is not a known one."""
    for key in rules.keep_signatures:
        context.state.signatures.require(key)
    known = rules_of(context.state.reader).deny_ops
    for op in rules.deny_ops:
        is_a_name = "*" not in op and "?" not in op
        if is_a_name and op not in known and context.state.ops.get(op) is None:
            context.warn("unknown_op", f"the rules deny {op!r}, which is no known op{did_you_mean(op, builtin_ops())}")
    builder = context.new_delta()
    builder.write(rule_writes(rules))
    builder.apply()
