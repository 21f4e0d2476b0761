"""Old revisions lose their weights and keep their history, and nothing that is still needed is ever freed."""

import time
from datetime import timedelta

import numpy as np
import pytest
import stress_weights
from checkpoints import noise, write_model
from graphs import commit, graph_def, refused
from nights import PLAIN_BYTES, export_of, nightly, servable, stored_bytes, trained, weights_of, with_constant
from variable_models import KERAS, first_generation

import gstore
from gstore.tf.checkpoint.tensors import Checkpoint


def unrelated(folder, seed):
    """Write a night whose weights are no difference from any other's."""
    return first_generation(folder / f"seed{seed}", w=trained(0, seed), b=np.float32([seed, 1]))


def test_an_expired_revision_keeps_all_but_its_values(store, tmp_path):
    graph = nightly(store, tmp_path, 4)
    graph.annotate({"accuracy": 0.5}, 2)
    log, digests, before = graph.log(), store.verify(), stored_bytes(store)
    opened_before = graph.view(2)

    planned = graph.expire(keep_last=2, dry_run=True)
    assert stored_bytes(store) == before and not graph.revision(1).expired
    assert graph.expire(keep_last=2, author="ada") == planned
    assert planned.revisions == (1, 2) and planned.bytes == before - stored_bytes(store) > 0.3 * PLAIN_BYTES

    assert graph.log() == log and store.verify() == digests
    assert [entry.expired_by for entry in graph.log()] == [None, None, "ada", "ada"]
    assert graph.revision(2).expired >= log[0].time and graph.revision(2).metadata == {"accuracy": 0.5}
    assert list(graph.view(2)) == list(graph.view()) and graph.view(2).variables["w"].shape.dims == (50_000,)
    for view in (opened_before, graph.view(2)):
        for name in ("w", "b"):
            with refused("expired", "nightly@2", "ada"):
                view.variables[name].numpy()
        with refused("expired"):
            view.export(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert [weights_of(graph.view(night)) for night in (3, 4)] == [trained(night).tobytes() for night in (3, 4)]
    assert graph.expire(keep_last=2) == gstore.Expiry((), 0, {})


def test_a_base_goes_with_the_last_revision_that_rests_on_it(store, tmp_path):
    graph = nightly(store, tmp_path, 2)
    assert graph.expire(keep_last=1).bytes == 0
    graph.update(unrelated(tmp_path, 7))
    assert graph.expire(keep_last=1).bytes > 1.2 * PLAIN_BYTES
    assert stored_bytes(store) < PLAIN_BYTES and store.verify()


@pytest.mark.parametrize("is_constant", [False, True], ids=["variable", "constant"])
def test_values_are_refused_even_while_another_graph_has_them(store, tmp_path, is_constant):
    def model(seed):
        return with_constant(trained(0, seed)) if is_constant else unrelated(tmp_path / str(time.time_ns()), seed)

    graph, other = store.load("g", model(1)), store.load("other", model(1))
    graph.update(model(2))
    assert graph.expire(keep_last=1) == gstore.Expiry((1,), 0, {})
    uses = [lambda: weights_of(graph.view(1)), lambda: graph.restore(1), lambda: graph.revert(2)]
    uses += [lambda: graph.fork("fork", 1), lambda: graph.tag("old", 1), lambda: other.rebase(graph.view(1))]
    for use in uses:
        with refused("expired", "g@1"):
            use()
    assert weights_of(other.view()) == trained(0, 1).tobytes()

    store.drop("other")
    assert stored_bytes(store) < PLAIN_BYTES and store.verify()
    assert graph.update(model(1)) == 3  # which stores the freed tensor anew
    assert weights_of(graph.view()) == trained(0, 1).tobytes()
    store.gc()
    assert weights_of(graph.view()) == trained(0, 1).tobytes() and store.verify()
    with refused("expired"):
        weights_of(graph.view(1))


def test_an_edit_of_nodes_can_be_taken_from_an_expired_revision_and_weights_cannot(memory, tmp_path):
    graph = nightly(memory, tmp_path, 1)
    other = memory.load("other", tmp_path / "night1")
    commit(graph, ("set_device", "y", "/cpu:0"))
    commit(graph, ("set_variable", "w", trained(2)))
    commit(graph, ("set_variable", "w", trained(3)))
    assert graph.expire(keep_last=1).revisions == (1, 2, 3)
    assert other.cherry_pick(graph, 2) and graph.revert(2)
    with refused("expired", "nightly@3"):
        other.cherry_pick(graph, 3)
    [edit] = graph.revision(3).edits
    with refused("expired"), other.mutate() as m:
        m.run([edit])
    assert memory.verify()


def test_the_history_of_expired_revisions_can_still_be_read(memory, tmp_path):
    graph = nightly(memory, tmp_path, 3)
    graph.expire(keep_last=1)
    assert [entry.number for entry in graph.log(variable="w")] == [3, 2, 1]
    changed = graph.diff(1, 2).variables
    assert [(each.name, each.kind, each.values_changed) for each in changed] == [
        (name, "changed", None) for name in graph.view().variables
    ]
    assert graph.blame("w", 1)["op"].revision.expired


def test_a_partitioned_variable_does_not_seem_to_change_where_the_expired_revisions_end(memory, tmp_path):
    def night(number, last_slice):
        return write_model(tmp_path / f"night{number}", p=(noise(0), last_slice), w=trained(number))

    graph = memory.load("g", night(1, noise(1)))
    graph.update(night(2, noise(1)))
    graph.update(night(3, noise(2)))
    assert graph.expire(keep_last=2).revisions == (1,)
    assert [each.name for each in graph.diff(1, 2).variables] == ["w"]
    assert {each.name for each in graph.diff(1, 3).variables} == {"p", "w"}
    assert [entry.number for entry in graph.log(variable="p")] == [3, 1]


def test_a_graph_that_is_dropped_during_a_diff_is_not_taken_to_have_the_same_weights(memory, tmp_path, monkeypatch):
    graph = nightly(memory, tmp_path, 2)

    def drop_first(checkpoint, key):
        monkeypatch.undo()
        memory.drop("nightly")
        return checkpoint.digest(key)

    monkeypatch.setattr(Checkpoint, "digest", drop_first)
    with refused("dropped"):
        graph.diff(1, 2)


def test_the_head_and_tagged_revisions_never_expire(store, tmp_path):
    graph = nightly(store, tmp_path, 3)
    graph.tag("prod", 2)
    expiry = graph.expire(keep_last=0)
    assert (expiry.revisions, expiry.kept) == ((1,), {2: "it has the tag 'prod'", 3: "it is the head"})
    graph.untag("prod")
    assert graph.expire(keep_within=timedelta(0)).revisions == (2,)


def test_a_revision_stays_if_either_rule_keeps_it(memory, tmp_path):
    graph = nightly(memory, tmp_path, 2)
    time.sleep(0.05)
    graph.update(export_of(tmp_path, 3))
    graph.update(export_of(tmp_path, 4))

    def expiring(**options):
        return graph.expire(dry_run=True, **options).revisions

    assert expiring(keep_within="30d") == expiring(keep_within=" 2 Weeks") == expiring(keep_last=9) == ()
    assert expiring(keep_last=1, keep_within="1h") == expiring(keep_within=timedelta.max) == ()
    assert expiring(keep_last=3, keep_within="0h") == (1,)
    assert expiring(keep_last=1, only=[2, 4]) == (2,)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, "bad_number"),
        ({"keep_last": -1}, "bad_number"),
        ({"keep_last": "3"}, "bad_number"),
        ({"keep_last": True}, "bad_number"),
        ({"keep_within": 30}, "bad_date"),
        ({"keep_within": "3m"}, "bad_date"),
        ({"keep_within": timedelta(days=-1)}, "bad_date"),
    ],
)
def test_an_unclear_rule_expires_nothing(memory, tmp_path, options, kind):
    graph = nightly(memory, tmp_path, 2)
    with refused(kind):
        graph.expire(**options)
    assert not graph.revision(1).expired


def test_a_revision_without_weights_has_nothing_to_lose(memory):
    graph = memory.load("g", graph_def("a NoOp"))
    commit(graph, ("set_attr", "a", "_note", bytes(5000)))
    commit(graph, ("set_attr", "a", "_note", bytes(6000)))
    assert graph.expire(keep_last=1).revisions == ()


def test_a_fork_is_rebased_and_merged_night_after_night_while_both_expire(store, tmp_path):
    graph = store.load("nightly", servable(tmp_path, 1))
    serving, trial = graph.fork("serving"), graph.fork("trial")
    commit(serving, ("freeze",), ("set_device", "y", "/cpu:0"))
    commit(trial, ("set_device", "y", "/gpu:0"))
    for night in range(2, 6):
        graph.update(servable(tmp_path, night))
        if night < 5:
            serving.rebase(graph)
        reports = [each.expire(keep_last=1) for each in (graph, serving, trial)]
    assert reports[0].kept.keys() == {1, 4} and "'serving'" in reports[0].kept[4]
    assert reports[1].kept.keys() == {1, 2} and "rebase" in reports[1].kept[2]
    assert [entry.number for entry in serving.log() if entry.expired] == [4, 3]

    serving.rebase(graph)
    trial.merge(graph)
    [constant] = serving.view().find(op="Const")
    assert constant.attrs["value"].numpy().tobytes() == weights_of(trial.view()) == trained(5).tobytes()
    assert graph.expire(keep_last=1).revisions == (1, 4) and store.verify()


def test_a_keras_model_keeps_its_flat_view_and_its_variables_names(memory):
    graph = memory.load("g", KERAS)
    graph.update(KERAS.with_name("tuesday"))
    names, flat = list(graph.view(1).variables), list(graph.view(1).flatten())
    assert graph.expire(keep_last=1).revisions == (1,)
    assert (list(graph.view(1).variables), list(graph.view(1).flatten())) == (names, flat)
    assert graph.view(1).layers() and graph.diff(1).significant


def test_a_push_and_a_copy_carry_expiry_and_a_backup_keeps_what_it_has(store, tmp_path, new_target, other_engine):
    graph = store.load("g", unrelated(tmp_path, 1))
    graph.push(tmp_path / "backup.db", create=True)
    for seed in (2, 3):
        graph.update(unrelated(tmp_path, seed))
    graph.expire(keep_last=1, author="ada")
    graph.push(tmp_path / "backup.db")
    store.copy(copied := new_target(other_engine))
    graph.push(pushed := new_target(other_engine), create=True)
    for target, expired in ((tmp_path / "backup.db", [2]), (copied, [2, 1]), (pushed, [2, 1])):
        with gstore.open(target) as other:
            assert other.verify() == store.verify() and other.gc() == 0
            assert [entry.number for entry in other["g"].log() if entry.expired_by == "ada"] == expired
            for revision in {1, 2, 3}.difference(expired):
                assert weights_of(other["g"].view(revision)) == trained(0, revision).tobytes()


def test_verify_tells_expiry_from_damage(store, raw, memory, tmp_path):
    graph = store.load("g", unrelated(tmp_path, 1))
    graph.update(unrelated(tmp_path, 2))
    graph.expire(keep_last=1)
    store.verify()
    raw.execute("DELETE FROM notes")
    raw.execute("UPDATE graphs SET notes_seal = ''")
    with refused("damaged", "has not expired"):
        store.verify()
    with refused("altered", "a tensor of 'g'"):
        graph.push(memory)


def test_a_commit_never_rests_on_what_was_freed_while_it_was_open(store, tmp_path):
    graph = store.load("g", with_constant(trained(0, 1)))
    graph.update(with_constant(trained(0, 2)))
    other = store.load("other", with_constant(trained(0, 3)))
    with other.mutate() as m:
        m.set_attr("w", "value", graph.view(1)["w"].attrs["value"])
        graph.expire(keep_last=1)
    store.gc()
    assert weights_of(other.view()) == trained(0, 1).tobytes() and store.verify()


@pytest.mark.slow
def test_races_and_kills_of_housekeeping_lose_nothing(store):
    counts = stress_weights.keep_house(store, rounds=4, seed=1)
    assert min(counts[job] for job in ("updates", "pushes", "expiries", "collections", "drops")) >= 4
