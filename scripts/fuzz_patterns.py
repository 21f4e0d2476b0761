"""Damaged patterns, replacements and rules files for fuzz.py."""

import json
import random
import re
from collections.abc import Callable
from typing import Any

import gstore

Damage = Callable[[list[bytes]], bytes]

PATTERNS = [
    "Relu(x)",
    "Relu((BiasAdd | AddV2)(x := MatMul(_, w, transpose_b=False), b))",
    "BiasAdd(x, Const(T=float) | _, data_format=NHWC)",
    "Softmax(x := _(*_)[0], T=float)",
    "MatMul(x, w := Identity(Const()))",
    "Identity(x)",
]
REPLACEMENTS = [
    "x",
    "LeakyRelu(x, alpha=0.1)",
    "Mul(Tanh(x), Const(value=0.5))",
    "AddN([x, x])",
    "Cast(Cast(x, DstT=double), DstT=float)",
    "Split(Const(value=1), x, num_split=2)[1]",
]
RULES = [
    {"deny_ops": ["*PyFunc*", "Tan?"], "allow_ops": None},
    {"allow_ops": ["*"], "deny": ["Softmax(Softmax(_))", PATTERNS[1]]},
    {"deny": ["Tanh(x := _(*_), T=float)"], "keep_signatures": ["serving_default"]},
]
TOKEN = re.compile(r"[\w.]+|:=|\*_|\S")
ODD_TOKENS = ["", "None", "True", "-1", "1e400", "1j", "9" * 30, "''", "b'\\xff'", "'\\ud800'", "[]", "[[1], 2]", "{}"]
ODD_TOKENS += ["...", "_", "*_", "**x", "x.y", "é", "NoOp()", "Placeholder(dtype=float)", "(" * 300, "Neg(" * 150]


def mutated(chance: random.Random, damage: Damage, texts: list[str]) -> str:
    """Damage to bytes seldom parses, so most texts have a whole word or sign replaced."""
    if chance.random() < 0.3:
        return damage([text.encode() for text in texts]).decode(errors="surrogateescape")
    tokens = TOKEN.findall(chance.choice(texts))
    other_tokens = TOKEN.findall(" ".join(PATTERNS + REPLACEMENTS))
    tokens[chance.randrange(len(tokens))] = chance.choice(chance.choice([ODD_TOKENS, other_tokens]))
    return "".join(tokens)


def try_pattern(graph: gstore.Graph, chance: random.Random, damage: Damage) -> None:
    """A pattern has matches or says why not, and as a rule it is breached just if it has matches."""
    view, pattern = graph.view(), mutated(chance, damage, PATTERNS)
    matches = view.match(pattern)
    assert matches or matches.nearest_miss
    breaches = set(view.check(gstore.Rules(deny=[pattern]))) - set(view.check())
    assert bool(breaches) == bool(matches)


def try_rewrite(graph: gstore.Graph, chance: random.Random, damage: Damage) -> None:
    """A rewrite replaces no more than what matches, and its entry in the log gives the same graph again."""
    if chance.random() < 0.3:
        pattern, replacement = mutated(chance, damage, PATTERNS), chance.choice(REPLACEMENTS)
    else:
        pattern, replacement = chance.choice(PATTERNS), mutated(chance, damage, REPLACEMENTS)
    with graph.mutate() as m:
        replaced = m.rewrite(pattern, replacement)
    if m.revision is None:
        return
    graph.restore(1)
    assert 0 < replaced <= len(graph.view().match(pattern))
    with graph.mutate(dry_run=True) as again:
        again.run(graph.revision(m.revision).edits)
        assert not graph.diff(m.revision, again.view)


def try_rules(graph: gstore.Graph, chance: random.Random, damage: Damage, spoil: Callable[[Any], Any]) -> None:
    """Rules that can be read can be checked, stored and read back. A commit under them is made or refused."""
    file = chance.choice(
        [
            damage([json.dumps(rules).encode() for rules in RULES]),
            json.dumps(spoil(chance.choice(RULES))).encode(),
            json.dumps({"deny": [mutated(chance, damage, PATTERNS)]}).encode(),
        ]
    )
    rules = gstore.Rules.read(file)
    graph.view().check(rules)
    with graph.mutate() as m:
        m.set_rules(rules)
    try:
        assert graph.view().rules == rules
        with graph.mutate() as m:
            m.rewrite("Relu(x)", "Tanh(x)")
    finally:
        with graph.mutate() as m:
            m.set_rules(gstore.Rules())
        graph.restore(1)
