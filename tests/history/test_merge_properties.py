"""Two forks of a random model, edited at random, and merged."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from random_models import REFUSALS, random_edit, random_model
from released import exported_bytes

import gstore

pytestmark = pytest.mark.filterwarnings("ignore::gstore.GraphWarning")
SEEDS = range(30)
GLOBAL_VERBS = {"rename_scope", "extract", "prune", "sort", "replace_device"}  # these depend on all of a body


def edit(chance, graph, count, verbs_left_out=()):
    """Commit some sound edits, and return them."""
    calls = []
    while len(calls) < count:
        with suppress(*REFUSALS), graph.mutate(check=True) as m:
            function = chance.choice(["", "", *m.view.functions])
            body = m.function(function)
            verb, *arguments = random_edit(chance, body.view)
            if verb not in verbs_left_out:
                getattr(body, verb)(*arguments)
        if m.revision:
            calls.append((function, verb, arguments))
    return calls


def content(graph):
    """All but noted shapes, and the order of nodes and of control inputs."""
    view = graph.view()
    nodes = {
        (function, name): (
            node.op,
            node.device,
            dict(node.attrs),
            [each for each in node.inputs if each[0] != "^"],
            set(node.inputs),
        )
        for function, body in {"": view, **view.functions}.items()
        for name, node in body.items()
    }
    rest = gstore.proto.MetaGraphDef.FromString(exported_bytes(view))
    outputs = {key: info.name for key, info in rest.signature_def["serve"].outputs.items()}
    return nodes, outputs, dict(rest.collection_def)


def findings(graph):
    return Counter(fault.kind for fault in graph.view().check())


def touched(graph):
    """The nodes that have changed since the fork, and those that they read or have read."""
    found = set()
    for node in graph.diff(1).nodes:
        texts = [text for change in node.changes for text in (change.old, change.new) if text]
        names = [node.name, node.old_name, *(text.lstrip("^").partition(":")[0] for text in texts)]
        found |= {(node.function, name) for name in names if name}
    return found


def two_forks(memory, seed):
    chance = random.Random(seed)
    origin = memory.load(f"origin{seed}", random_model(chance))
    return chance, origin.fork(f"ours{seed}"), origin.fork(f"theirs{seed}")


def test_edits_of_separate_things_merge_as_if_they_were_made_in_turn(memory):
    compared = 0
    for seed in SEEDS:
        chance, ours, theirs = two_forks(memory, seed)
        edit(chance, ours, 2, GLOBAL_VERBS)
        calls = edit(chance, theirs, 1, GLOBAL_VERBS)
        both_changed_the_signature = ours.diff(1).other and theirs.diff(1).other
        if touched(ours) & touched(theirs) or both_changed_the_signature:
            continue
        in_turn = ours.fork(f"in_turn{seed}")
        try:
            with in_turn.mutate(check=True) as m:
                for function, verb, arguments in calls:
                    getattr(m.function(function), verb)(*arguments)
        except REFUSALS:  # as for a cycle
            with pytest.raises(gstore.ConflictError):
                ours.merge(theirs)
        else:
            ours.merge(theirs)
            assert content(ours) == content(in_turn), seed
            compared += 1
    assert compared > len(SEEDS) / 3


def merged(graph, other, name, prefer=None):
    """A fork of `graph` with `other` merged in, or None if they conflict."""
    result = graph.fork(name)
    try:
        result.merge(other, prefer, check=False)  # so that no refusal hides an unsound merge
    except gstore.ConflictError as error:
        assert prefer is None and error.conflicts and result.head == 1, error
        return None
    assert findings(result).keys() <= findings(graph).keys() | findings(other).keys()
    assert result.merge(other) is None
    return result


@pytest.mark.slow
def test_a_merge_is_sound_final_and_the_same_either_way_round(memory):
    outcomes = Counter()
    for seed in SEEDS:
        chance, ours, theirs = two_forks(memory, seed)
        for turn in range(2):
            edit(chance, ours, chance.randint(1, 3))
            edit(chance, theirs, chance.randint(1, 3))
            name = f"{seed}-{turn}"
            one, other = merged(ours, theirs, f"one{name}"), merged(theirs, ours, f"other{name}")
            outcomes[one is None] += 1
            if one is None:
                assert other is None, name
                merged(ours, theirs, f"theirs{name}", "theirs")
                one = merged(ours, theirs, f"ours{name}", "ours")
            else:
                assert content(one) == content(other), name
            ours = one
    assert min(outcomes[True], outcomes[False]) > len(SEEDS) / 4
    memory.verify()
