"""Reading text, JSON and TensorFlow.js files, and refusing wrong, damaged or oversized ones with a clear error."""

import gzip
import io
import json
import os
import zipfile

import fuzz
import numpy as np
import pytest
from graphs import EXAMPLE, commit, inputs, node, refused, saved_model

import gstore
from gstore import proto
from gstore.core import limits

TEXT = '# caf\xe9\nnode { name: "a" op: "Const" }\nnode: <name: "b", op: "Add", input: ["a", "a"]>\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_loads_the_same_however_people_save_it(memory, encoding, newline):
    assert inputs(memory.load("g", TEXT.replace("\n", newline).encode(encoding)).view()) == {"a": "", "b": "a a"}


def test_an_error_in_text_has_its_line_even_far_into_a_file(memory):
    many = "".join(f'node {{\n name: "n{i}"\n\n\n\n\n\n\n\n}}\n' for i in range(2500))
    assert len(memory.load("g", many.encode()).view()) == 2500
    with refused("bad_text", "line 25002, column 3", '"from_the_future"', "binary form"):
        memory.load("h", f"{many}node {{\n  from_the_future: 1\n}}".encode())


def archive(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(name, "{}")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("words", "data"),
    [
        ("empty", b""),
        ("empty", b" \n"),
        ("not a GraphDef", b"hi"),
        ("cut off", EXAMPLE.read_bytes()[:-300]),
        ("cut off", gzip.compress(EXAMPLE.read_bytes())[:-30]),
        ("git lfs pull", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
        ("HTML", b"\n<!DOCTYPE html><html>"),
        ("checkpoint", b'model_checkpoint_path: "model"\n'),
        ("checkpoint", bytes(40) + bytes.fromhex("57fb808b247547db")),
        ("Keras", b"\x89HDF\r\n\x1a\n\0"),
        ("Keras", archive("config.json")),
        ("layers model", b'{"format": "layers-model", "modelTopology": {}}'),
        ("JSON, but not", b'{"name": "app", "version": "1.0"}'),
        ("key 'input' twice", b'{"node": [{"name": "a", "op": "Add", "input": ["x"], "input": ["y"]}]}'),
        ("comment or a code fence", b'// by hand\n{"node": []}'),
        ("TensorFlow Lite", b"\x1c\0\0\0TFL3\0\0"),
        ("ONNX", b"\x08\x07\x12\x07pytorch\x1a\x031.9\x3a\x00"),
        ("PyTorch", archive("model/data.pkl")),
        ("holds no saved_model.pb", archive("notes.txt")),
        ("op definitions", proto.OpList(op=[{"name": "Abs", "input_arg": [{"name": "x"}]}]).SerializeToString()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_known_wrong_file_type_is_named(memory, words, data):
    with pytest.raises(gstore.FormatError, match=words):
        memory.load("g", data)


def test_content_counts_for_more_than_a_checkpoints_name(memory, tmp_path):
    shard = tmp_path / "variables.data-00000-of-00001"
    for words, data in (("checkpoint", bytes(40)), ("git lfs pull", b"version https://git-lfs.github.com/spec/v1")):
        shard.write_bytes(data)
        with refused("not_a_graph", words):
            memory.load("g", shard)


def test_the_file_that_a_folders_error_suggests_can_be_loaded(memory, tmp_path):
    (tmp_path / "a.pb").write_bytes(EXAMPLE.read_bytes())
    (tmp_path / "keras_metadata.pb").touch()
    with refused("not_a_graph", f"try {str(tmp_path / 'a.pb')!r}"):
        memory.load("g", tmp_path)


def test_an_attributes_name_does_not_decide_how_its_json_is_read(memory):
    attrs = {"list": {"s": [104, 105]}, "s": {"list": {"s": [[104], "aQ=="]}}, "stringVal": {"list": {"i": [1]}}}
    document = json.dumps({"node": [{"name": "a", "op": "X", "attr": attrs}]})
    found = memory.load("g", document.encode()).view()["a"].attrs
    assert dict(found) == {"list": b"hi", "s": [b"h", b"i"], "stringVal": [1]}


def test_an_error_in_json_gives_the_cause_and_its_place(memory):
    value = {"f": "n/a"}
    for _ in range(5):
        value = {"func": {"attr": {"k": value}}}
    document = json.dumps({"node": [{"name": "a", "op": "X", "attr": {"alpha": value}}]})
    with refused("bad_file", "n/a", "node[0].attr[alpha]"):
        memory.load("g", document.encode())


def test_the_format_can_be_forced(memory):
    nameless_op = proto.GraphDef(node=[{"name": "a"}]).SerializeToString()
    with refused("not_a_graph", "format="):
        memory.load("g", nameless_op)
    assert list(memory.load("g", nameless_op, format="graphdef").view()) == ["a"]


def tfjs_model(folder, path="shard"):
    weights = [
        {"name": "plain", "dtype": "float32", "shape": [2]},
        {
            "name": "small",
            "dtype": "float32",
            "shape": [2],
            "quantization": {"dtype": "uint8", "min": -1, "scale": 0.5},
        },
        {"name": "half", "dtype": "float32", "shape": [], "quantization": {"dtype": "float16"}},
        {"name": "wide", "dtype": "int32", "shape": [1]},
        {"name": "words", "dtype": "string", "shape": [2]},
    ]
    types = zip(weights, ["DT_FLOAT", 1, 1, "DT_INT64", 7], strict=True)
    nodes = [
        {"name": each["name"], "op": "Const", "attr": {"value": {"tensor": {"dtype": dtype}}}} for each, dtype in types
    ]
    nodes.append(
        {
            "name": "old",
            "op": "Conv2D",
            "attr": {"padding": {"s": list(b"SAME")}, "ops": {"list": {"s": [[97], "Yg=="]}}},
        }
    )
    folder.mkdir()
    (folder / "model.json").write_text(
        json.dumps({"modelTopology": {"node": nodes}, "weightsManifest": [{"paths": [path], "weights": weights}]})
    )
    numbers = np.float32([1, 2]).tobytes() + b"\0\3" + np.float16(0.25).tobytes() + np.int32([7]).tobytes()
    (folder / "shard").write_bytes(numbers + b"\2\0\0\0hi\0\0\0\0")
    return folder


def test_a_tfjs_model_loads_with_its_weights(memory, tmp_path):
    view = memory.load("g", tfjs_model(tmp_path / "m")).view()
    assert [np.asarray(each.attrs["value"]).tolist() for each in view.find(op="Const")] == [
        [1, 2],
        [-1, 0.5],
        0.25,
        [7],
        [b"hi", b""],
    ]
    assert view["wide"].attrs["value"].dtype == gstore.DType.INT64
    assert dict(view["old"].attrs) == {"padding": b"SAME", "ops": [b"a", b"b"]}

    (tmp_path / "m/shard").write_bytes(b"short")
    with refused("bad_file", "end inside weight 'plain'"):
        memory.load("cut", tmp_path / "m")
    (tmp_path / "m/shard").unlink()
    with pytest.warns(gstore.GraphWarning, match="'shard' are absent"):
        assert len(memory.load("bare", tmp_path / "m/model.json").view()) == 6


def test_paths_stay_inside_the_models_folder(memory, tmp_path):
    (tmp_path / "secret").write_text("secret")
    for number, path in enumerate(["../secret", str(tmp_path / "secret")]):
        with refused("outside_path"):
            memory.load("g", tfjs_model(tmp_path / f"m{number}", path), follow_links=True)
    saved_model(tmp_path / "linked")
    (tmp_path / "linked/assets/vocabulary").symlink_to(tmp_path / "secret")
    with refused("outside_path", "follow_links=True"):
        memory.load("g", tmp_path / "linked")
    memory.load("g", tmp_path / "linked", follow_links=True).view().export(tmp_path / "out")
    assert (tmp_path / "out/assets/vocabulary").read_text() == "secret"
    (tmp_path / "linked/assets/again").symlink_to(tmp_path / "linked")
    with refused("outside_path", "links back"):
        memory.load("h", tmp_path / "linked", follow_links=True)


def test_the_file_in_a_saved_model_brings_only_the_models_own_files(memory, tmp_path):
    saved_model(tmp_path / "downloads")
    (tmp_path / "downloads/taxes.pdf").touch()
    memory.load("g", tmp_path / "downloads/saved_model.pb").view().export(tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "assets",
        "fingerprint.pb",
        "saved_model.pb",
        "variables",
    ]


def nested(depth):
    return b'node { name: "a" op: "X" ' + b'attr { key: "f" value { func { ' * depth + b"} } } " * depth + b"}"


def test_limits_are_the_same_on_both_engines(store, load):
    longest = os.urandom(limits.NAME_BYTES // 2).hex()
    assert longest in load(longest, f"b Neg {longest}:{limits.PORT}").view()["b"].regular_fanins[0]
    assert len(store.load("deep", nested(limits.ATTRIBUTE_DEPTH)).view().to_graph_def().node) == 1
    for nodes in (
        [longest + "x"],
        ["a\0"],
        ["a Op\0"],
        ["a", f"b Neg a:{limits.PORT + 1}"],
        ["a", "b Neg a:" + "9" * 5000],
    ):
        with refused("limit"):
            load(*nodes)
    for depth in (limits.ATTRIBUTE_DEPTH + 1, 40, 600):
        with pytest.raises(gstore.Error, match="nests"):
            store.load("deeper", nested(depth))


def test_a_tensor_that_claims_too_much_is_stored_but_not_expanded(quick):
    tensor = {"dtype": 1, "float_val": [0], "tensor_shape": {"dim": [{"size": 2**40}]}}
    with refused("limit", "too large to expand"):
        np.asarray(quick(node("c Const", value={"tensor": tensor})).view()["c"].attrs["value"])


def test_what_protobuf_cannot_hold_is_refused_before_it_is_read_or_written(quick, memory, tmp_path, monkeypatch):
    graph = quick("small Const", "large Const")
    commit(graph, ("set_attr", "small", "value", np.zeros(1000)), ("set_attr", "large", "value", np.zeros(20_000)))
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 100_000)
    with refused("limit", "first: 'large'"):
        graph.view().export(tmp_path / "out.pb")
    assert not list(tmp_path.iterdir())
    with refused("limit", "more than 100,000 bytes"):
        memory.load("bomb", gzip.compress(bytes(1_000_000)))


def test_an_export_that_passes_the_limit_half_way_leaves_the_old_file(quick, tmp_path, monkeypatch):
    view = quick(*(f"node{number} NoOp" for number in range(100))).view()
    view.export(tmp_path / "out.pb")
    whole = (tmp_path / "out.pb").read_bytes()
    monkeypatch.setattr(limits, "MESSAGE_BYTES", len(whole) // 2)
    with refused("limit", f"would take {len(whole):,} bytes"):
        view.export(tmp_path / "out.pb")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [whole]


@pytest.mark.slow
def test_fuzzed_input_ends_in_a_result_or_an_error(memory):
    assert len(fuzz.fuzz(memory, cases=800, seed=0, files=[])) == 10
