"""Rules, which every commit is held to."""

import json
from pathlib import Path

import pytest
from graphs import EXAMPLE, commit, floats, graph_def, refused
from loaders import MONDAY, TUESDAY

import gstore
from gstore import Rules

CHAIN = floats("x Placeholder", "a Neg x", "same Identity a", "b Relu same", "c Tanh b")


def ruled(graph, **rules):
    commit(graph, ("set_rules", Rules(**rules)))
    return graph


def test_rules_are_logged_inherited_and_reverted_and_never_exported(load):
    graph = ruled(load(*CHAIN), deny_ops=["*PyFunc*"])
    assert graph.view().rules == graph.fork("fork").view().rules == Rules(deny_ops=("*PyFunc*",))
    assert not graph.view(1).rules and not graph.diff(1, 2)
    assert graph.update(graph_def(*CHAIN)) is None
    with refused("rule_broken", "'call'", "EagerPyFunc", "*PyFunc*"):
        commit(graph, ("add_node", "call", "EagerPyFunc"))
    graph.revert(2)
    assert commit(graph, ("add_node", "call", "NoOp")).revision == 4 and not graph.view().rules


@pytest.mark.parametrize(
    "rules",
    [
        {"deny_ops": ["E?u"]},
        {"allow_ops": ["Placeholder", "Neg", "Identity", "Relu", "Tanh"]},
        {"deny": ["Tanh(Elu(_))"]},
    ],
)
def test_every_kind_of_commit_is_held_to_the_rules(memory, rules):
    with_elu = graph_def(*CHAIN[:3], *floats("b Elu same"), CHAIN[4])
    graph = memory.load("g", with_elu)
    upstream = graph.fork("upstream")
    commit(graph, ("set_op", "b", "Relu"))
    lawless = graph.fork("lawless")
    commit(lawless, ("set_op", "b", "Elu"))
    ruled(graph, **rules)
    copy = graph.fork("copy")
    commit(copy, ("set_rules", Rules()))
    commit(copy, ("set_op", "b", "Elu"))
    for step in (
        lambda: commit(graph, ("set_op", "b", "Elu")),
        lambda: commit(graph, ("set_rules", Rules()), ("set_op", "b", "Elu")),
        lambda: commit(graph, ("rewrite", "Relu(x)", "Elu(x)")),
        lambda: graph.update(with_elu, discard_edits=True),
        lambda: graph.preview.update(with_elu, discard_edits=True),
        lambda: graph.revert(2),
        lambda: graph.restore(1),
        lambda: graph.merge(lawless),
        lambda: graph.merge(copy),
        lambda: graph.cherry_pick(lawless, 2),
        lambda: graph.rebase(lawless),
        lambda: graph.rebase(upstream, skip=[2]),
    ):
        with refused("rule_broken"):
            step()
    assert graph.head == 3


def test_a_pull_is_held_to_the_receivers_rules(memory):
    graph = ruled(memory.load("g", graph_def(*CHAIN)), deny_ops=["Elu"])
    with gstore.open(":memory:") as other:
        graph.push(other)
        commit(other["g"], ("set_rules", Rules()))
        commit(other["g"], ("set_op", "b", "Elu"))
        with refused("rule_broken", "lift_rules"):
            memory.pull(other, "g")
        assert graph.head == 2 and memory.pull(other, "g", lift_rules=True).head == 4


def test_a_restore_keeps_the_rules(quick):
    graph = quick(*CHAIN)
    commit(graph, ("set_device", "a", "/cpu:0"))
    ruled(graph, deny_ops=["Elu"]).restore(1)
    assert graph.view().rules


@pytest.mark.parametrize("operation", ["merge", "cherry_pick", "rebase"])
def test_a_fork_may_tighten_the_rules_and_not_lift_them(quick, operation):
    graph = ruled(quick(*CHAIN), deny_ops=["Elu"], deny=["Neg(Neg(_))"])
    fork = ruled(graph.fork("fork"), deny_ops=["Exp"])
    with graph.mutate() as m:
        m.set_device("a", "/cpu:0")
    getattr(graph, operation)(fork)
    assert graph.view().rules == Rules(deny_ops=["Elu", "Exp"], deny=["Neg(Neg(_))"])
    with refused("rule_broken"):
        commit(graph, ("set_op", "b", "Elu"))


def test_a_merge_says_which_rules_it_takes_and_keeps_and_leaves_our_own_change(quick):
    graph = ruled(quick(*CHAIN), deny_ops=["Elu", "Selu"])
    fork = ruled(graph.fork("fork"), deny_ops=["Selu", "Exp"])
    ruled(graph, deny_ops=["Elu"])
    with pytest.warns(gstore.GraphWarning) as caught:
        graph.merge(fork, prefer="theirs")
    assert [each.message.fault.kind for each in caught] == ["rules_changed", "rules_kept"]
    assert graph.view().rules.deny_ops == ["Elu", "Exp"]


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        (["Neg"], ["Neg"], None, ["Neg"]),
        (["Neg"], ["Neg"], ["*"], ["Neg"]),
        (["Neg", "Elu"], ["Neg", "Elu", "Exp"], ["Neg", "Abs"], ["Neg", "Exp"]),
        (["Neg"], None, ["Neg", "Abs"], None),
        (None, None, ["Neg"], ["Neg"]),
        (None, ["Re*", "Neg"], ["Relu", "N*", "Abs"], ["Neg", "Relu"]),
        (["Relu?"], ["Relu?"], ["Relu*"], ["Relu?"]),
    ],
)
def test_a_merge_only_narrows_the_allowed_ops(quick, base, ours, theirs, merged):
    graph = ruled(quick(*CHAIN), allow_ops=base)
    fork = ruled(graph.fork("fork"), allow_ops=theirs)
    ruled(graph, allow_ops=ours).merge(fork)
    assert graph.view().rules.allow_ops == merged


def test_a_pull_lifts_rules_only_if_asked(memory):
    graph = ruled(memory.load("g", graph_def(*CHAIN)), deny_ops=["Elu"])
    with gstore.open(":memory:") as other:
        graph.push(other)
        ruled(other["g"], deny_ops=["Elu", "Exp"])
        assert memory.pull(other, "g").head == 3
        ruled(other["g"], deny_ops=["Exp"])
        with refused("rule_broken", "lift_rules"):
            memory.pull(other, "g")
        assert memory.pull(other, "g", lift_rules=True).view().rules.deny_ops == ["Exp"]


def test_an_old_violation_blocks_no_commit(quick):
    graph = ruled(quick(*CHAIN), deny_ops=["Tanh"], deny=["Relu(Neg(_))"])
    commit(graph, ("rename", "c", "out"), ("rename", "a", "inner"), ("set_attr", "b", "_note", 1))
    assert [fault.nodes[0] for fault in graph.view().check() if fault.kind == "rule_broken"] == ["out", "b"]
    assert graph.view().check(rules=Rules()) == []
    for edit in (("build", "second", "Tanh", "x"), ("build", "second", "Relu", "same")):
        with refused("rule_broken", "'second'"):
            commit(graph, edit)


def test_a_change_far_upstream_of_a_denied_patterns_root_is_seen(quick):
    graph = ruled(quick(*CHAIN), deny=["Tanh(Relu(Abs(_)))"])
    with refused("rule_broken", "'c' matches"):
        commit(graph, ("set_op", "a", "Abs"))


def test_rules_cover_function_bodies_and_an_old_violation_may_be_frozen(memory):
    graph = ruled(
        memory.load("g", MONDAY), deny_ops=["Tanh", "Elu"], deny=["Tanh(_)"], keep_signatures=["serving_default"]
    )
    with refused("rule_broken", "in function"):
        commit(graph, ("rewrite", "Relu(x)", "Elu(x)"))
    graph.update(TUESDAY)
    assert commit(graph, ("freeze",)).revision == 4


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("rename_output", "output_0", "scores"), "output 'output_0' of signature 'serving_default' would be gone"),
        (("add_output", "more", "flowers/embed/Tanh"), "would be new"),
        (("set_shape", "serving_default_image", [1, 16, 16, 3]), "from float[?,16,16,3] to float[1,16,16,3]"),
        (("remove_signature", "serving_default"), "would be gone"),
    ],
)
def test_a_kept_signature_cannot_be_changed(memory, edit, words):
    graph = ruled(memory.load("g", MONDAY), keep_signatures=["serving_default"])
    with refused("rule_broken", words):
        commit(graph, edit)
    assert commit(graph, ("remove_signature", "serve")).revision


def test_bad_rules_are_refused_and_a_misspelled_op_warns(quick):
    for fields, kind in (
        ({"deny": ["Relu("]}, "bad_pattern"),
        ({"deny_ops": [1]}, "bad_rules"),
        ({"deny_ops": "A, B"}, "bad_rules"),
    ):
        with refused(kind):
            Rules(**fields)
    with refused("bad_rules", "did you mean 'deny_ops'"):
        Rules.read(b'{"deny_op": []}')
    with refused("no_signature"):
        ruled(quick("a"), keep_signatures=["serve"])
    with pytest.warns(gstore.GraphWarning, match="did you mean 'PyFunc'"):
        ruled(quick("a"), deny_ops=["Pyfunc"])


def test_the_commands_set_show_and_check_rules(invoke, tmp_path):
    def run(line, status=0):
        result = invoke(line, status)
        return result.stdout if "--json" in line else result.output

    Path("rules.json").write_text(json.dumps({"deny": ["Relu(BiasAdd(*_))"]}), "utf-8-sig")
    assert "'hidden/Relu' matches" in run(f"check {EXAMPLE} --rules rules.json", 1)
    assert "deny_ops forbids" in run(f"check {EXAMPLE} --deny-op 'Soft*'", 1)
    run(f"check {EXAMPLE} --deny-op PyFunc")
    assert not list(tmp_path.glob("*.db"))

    run(f"load {EXAMPLE} --as net")
    assert "no rules" in run("rules net")
    run("rules net --from rules.json")
    run("rules net --deny-op Elu")
    assert Rules.read(run("rules net --json").encode()) == Rules(deny_ops=["Elu"], deny=["Relu(BiasAdd(*_))"])
    assert "`gstore rules`" in run("rewrite net Relu(x) Elu(x)", 1)
    run("rules net --clear")
    assert "Replaced 1 match" in run("rewrite net Relu(x) Elu(x)")
    assert "no node is Relu" in run("match net Relu(x) --exit-code")
    assert run("match net Elu(x) --exit-code", 1) == "hidden/Relu\t\tx=hidden/BiasAdd\n"
    for found, nothing in (
        ("find net --op Elu", "find net --op Relu"),
        ("sql 'SELECT 1'", "sql 'SELECT 1 WHERE 1 = 0'"),
    ):
        run(f"{found} --exit-code", 1)
        run(f"{nothing} --exit-code")
