"""Short runs of the scripts that take random steps: sequences of all verbs, fuzzing, and killed writers."""

import fuzz
import pytest
import stress_models
from loaders import needs_tensorflow
from sequence_careless_edits import VERBS

import gstore

STEPS = 25


@needs_tensorflow
@pytest.mark.parametrize("seed", [0, 1])
def test_each_step_is_rightly_refused_or_runs_alike_in_all_loaders(tmp_path, seed):
    import sequences

    counts = sequences.play_seed(tmp_path, seed, STEPS)
    assert counts["failed"] == 0
    assert counts["run alike"] > STEPS / 5
    assert counts["refused by the check"] > 0


def test_the_sequences_call_every_verb():
    verbs = {name for name, member in vars(gstore.Mutation).items() if callable(member) and not name.startswith("_")}
    without_arguments_to_get_wrong = {"apply", "reset"}  # `Edits.reset` calls both
    assert verbs - {"function", "update_shapes"} == VERBS.keys() | without_arguments_to_get_wrong


@pytest.mark.parametrize("kind", fuzz.PATTERN_KINDS)
def test_a_damaged_pattern_or_rules_file_ends_in_a_result_or_an_error(memory, kind):
    outcomes = fuzz.fuzz(memory, cases=100, seed=0, files=[], kinds=[kind])
    assert set(outcomes) == {f"{kind} accepted", f"{kind} refused"}


def test_a_damaged_row_does_not_reach_the_receiver(memory):
    outcomes = fuzz.fuzz(memory, cases=6, seed=1, files=[], kinds=["exchange"])
    assert outcomes["exchange refused"] > 0


@pytest.mark.slow
def test_killed_writers_and_pushers_of_a_model_lose_nothing(store):
    assert stress_models.race_and_kill(store, rounds=4, seed=0).total() > 4
