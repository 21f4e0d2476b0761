"""The rules of the ops that run functions: calls, If, Case and While.

Each is a generator, which yields what it wants to know of a function and is sent the answer. So calls can nest deeper
than Python recurses.
"""

from collections.abc import Generator
from functools import reduce
from typing import NamedTuple

from gstore import proto
from gstore.analysis.shapes import shape_info
from gstore.analysis.shapes.kinds import Facts, Kind
from gstore.tf import calls
from gstore.tf.calls import Callee
from gstore.tf.ops import families
from gstore.tf.state import State


class Misfit(NamedTuple):
    """A node whose inputs cannot fit. One in a branch may be of no harm, since the branch may never run."""

    body: str
    node: str
    op: str
    problem: str
    is_in_branch: bool = False


class Question(NamedTuple):
    """What does a function give for these arguments? `changed` marks those that an edit may have changed."""

    callee: Callee
    arguments: Facts
    changed: tuple[bool, ...]


class Answer(NamedTuple):
    results: Facts | None  # None if nothing can be told
    is_changed: bool = False
    misfits: frozenset[Misfit] = frozenset()


Asking = Generator[Question, Answer, Answer]


def follow(state: State, kind: Kind, inputs: Facts, changed: tuple[bool, ...]) -> Asking:
    """Find out what a node that runs functions gives."""
    if kind.op in families.WHILE:
        condition, body = callees(state, kind)
        return (yield from _loop(condition, body, inputs, any(changed)))
    if kind.op in families.FUNCTIONAL:
        return (yield from _branches(callees(state, kind), inputs[1:], changed[1:]))
    callee = calls.callee(state, kind.op, kind.attr_set)
    if callee is None:
        return Answer(None)
    return (yield Question(callee, inputs, changed))


def callees(state: State, kind: Kind) -> list[Callee]:
    """The branches of an If or a Case, or the condition and the body of a While."""
    absent = proto.AttrValue()
    if kind.op in families.CASE:
        functions = list(kind.attrs.get("branches", absent).list.func)
    else:
        keys = ("cond", "body") if kind.op in families.WHILE else ("then_branch", "else_branch")
        functions = [kind.attrs.get(key, absent).func for key in keys]
    return [calls.with_bindings(state, function.name, function.attr) for function in functions]


def _branches(branches: list[Callee], arguments: Facts, changed: tuple[bool, ...]) -> Asking:
    answers = []
    for branch in branches:
        answers.append((yield Question(branch, arguments, changed)))
    misfits = frozenset(misfit._replace(is_in_branch=True) for answer in answers for misfit in answer.misfits)
    results = reduce(_either, [answer.results for answer in answers]) if answers else None
    return Answer(results, any(answer.is_changed for answer in answers), misfits)


def _loop(condition: Callee, body: Callee, variables: Facts, is_changed: bool) -> Asking:
    """Run the body on ever vaguer facts, until they hold before and after each turn."""
    while True:
        changed = (is_changed,) * len(variables)
        turn = yield Question(body, variables, changed)
        after = _either(variables, turn.results)
        if after is None:
            return Answer(None, turn.is_changed)
        finds_a_change = turn.is_changed and not is_changed
        if after == variables and not finds_a_change:
            test = yield Question(condition, variables, changed)
            return Answer(variables, is_changed, turn.misfits | test.misfits)
        variables = after
        is_changed |= turn.is_changed


def _either(one: Facts | None, other: Facts | None) -> Facts | None:
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(map(shape_info.either, one, other))
