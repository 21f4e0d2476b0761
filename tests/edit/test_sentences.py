"""Logged edits as sentences."""

import json
import re
from string import Formatter

from released import FIXTURES

import gstore
from gstore.edit.all_verbs import VERBS
from gstore.edit.sentences import SENTENCES


def test_every_verb_has_a_sentence_of_its_own_parameters():
    for name, verb in VERBS.items():
        keys = {key for _, key, _, _ in Formatter().parse(SENTENCES[name]) if key}
        assert keys <= verb.parameters.keys(), name


def test_no_released_edit_shows_json_or_base64():
    examples = map(json.loads, (FIXTURES / "0001-edits.jsonl").read_text().splitlines())
    sentences = [gstore.describe_edit(edit) for example in examples for edit in example["edits"]]
    assert not [sentence for sentence in sentences if re.search(r'[{}]|""|==|[0-9a-f]{40}', sentence)]
    assert {
        "Add the Const node one (controls: features; device: /cpu:0; attrs: dtype = float, value = float[] 1.0).",
        "Put the added node 0 on /gpu:0.",
        "Set the attribute _tensor of checked to int32[3] [0, 1, 2].",
        "Set the attribute _logged_as_blob of checked to a large value.",
        "Set the shape of x to [?,4].",
    } <= set(sentences)


def test_a_long_list_is_counted_and_an_unknown_edit_is_named():
    assert gstore.describe_edit({"do": "remove", "nodes": list("abcdefg")}) == "Remove a, b, c, d, e and 2 more."
    assert gstore.describe_edit({"do": "fuse_layers", "max_size": 3}) == "Fuse layers (max size: 3)."
