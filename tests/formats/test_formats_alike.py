"""A message behaves the same however it is encoded, and however it is delivered."""

import gzip
import io

import pytest
from google.protobuf import json_format, text_format
from graphs import graph_def, meta_graph, refused, saved_model, with_function

import gstore
from gstore import proto
from gstore.formats.read import read_model

POOL = proto.GraphDef.DESCRIPTOR.file.pool
MESSAGES = {
    "graphdef": meta_graph().graph_def,
    "metagraph": meta_graph(),
    "savedmodel": proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph()]),
}
ODD_MESSAGES = {
    "functions": with_function(),
    "no nodes": graph_def(),
    "empty versions": proto.GraphDef(versions={}),
    "empty first field": proto.MetaGraphDef(meta_info_def={}, graph_def=graph_def()),
}
SIGNATURE, SAVER, VARIABLES, NOTES = "signature/serve", "saver", "file/variables/variables.index", "file/notes.txt"
COVERED_PARTS = {
    "graphdef": {"graph"},
    "metagraph": {"graph", SIGNATURE, SAVER},
    "savedmodel": {"graph", SIGNATURE, SAVER, "saved_model"},
}


def encodings(message):
    """Yield the message in each encoding, with the ending of that format's name."""
    yield "", message.SerializeToString()
    yield "_text", text_format.MessageToString(message, descriptor_pool=POOL).encode()
    for snake_case in (False, True):
        document = json_format.MessageToJson(message, preserving_proto_field_name=snake_case, descriptor_pool=POOL)
        yield "_json", document.encode()


def sources(message, folder):
    yield "", message
    for ending, data in encodings(message):
        for packed in (data, gzip.compress(data)):
            (folder / "file").write_bytes(packed)
            for source in (packed, io.BytesIO(packed), folder / "file"):
                yield ending, source


def exported(graph, path):
    graph.view().export(path)
    return (path / "saved_model.pb" if path.is_dir() else path).read_bytes()


def covered_parts(source):
    model = read_model(source)
    return set(filter(model.covers_part, ["graph", SIGNATURE, SAVER, "saved_model", VARIABLES, NOTES, "fingerprinted"]))


@pytest.mark.parametrize("name", [*MESSAGES, *ODD_MESSAGES])
@pytest.mark.sampled
def test_every_source_exports_the_same_bytes(memory, tmp_path, name):
    message = (MESSAGES | ODD_MESSAGES)[name]
    expected = exported(memory.load("expected", message), tmp_path / "out")
    assert type(message).FromString(expected) == message
    for number, (_, source) in enumerate(sources(message, tmp_path)):
        assert exported(memory.load(f"g{number}", source), tmp_path / "out") == expected


@pytest.mark.parametrize("kind", MESSAGES)
def test_the_format_is_found_from_the_content(memory, tmp_path, kind):
    for number, (ending, source) in enumerate(sources(MESSAGES[kind], tmp_path)):
        assert memory.load(f"g{number}", source).revision().edits[0]["format"] == kind + ending


@pytest.mark.parametrize("kind", MESSAGES)
def test_each_format_can_be_named(memory, kind):
    for number, (ending, data) in enumerate(encodings(MESSAGES[kind])):
        assert len(memory.load(f"g{number}", data, format=kind + ending).view()) == 8


def test_the_format_tfjs_takes_a_graph_def_in_json(memory):
    assert list(memory.load("g", json_format.MessageToJson(graph_def("a")).encode(), format="tfjs").view()) == ["a"]


@pytest.mark.parametrize("kind", MESSAGES)
def test_every_source_covers_the_same_parts(tmp_path, kind):
    for _, source in sources(MESSAGES[kind], tmp_path):
        assert covered_parts(source) == COVERED_PARTS[kind]


def test_a_saved_model_covers_only_the_files_that_were_looked_for(tmp_path):
    saved_model(tmp_path)
    own_files = COVERED_PARTS["savedmodel"] | {VARIABLES, "fingerprinted"}
    assert covered_parts(tmp_path / "saved_model.pb") == own_files
    assert covered_parts(tmp_path) == own_files | {NOTES}


@pytest.mark.parametrize("kind", ["graphdef", "metagraph"])
def test_an_update_from_any_source_keeps_the_rest_of_a_saved_model(memory, tmp_path, kind):
    saved_model(tmp_path / "model")
    graph = memory.load("g", tmp_path / "model")
    for _, source in sources(MESSAGES[kind], tmp_path):
        assert graph.update(source, repair=kind == "metagraph") is None  # which has come without its checkpoint


def test_only_a_saved_model_has_meta_graphs_to_choose_from(memory, tmp_path):
    for _, source in sources(MESSAGES["graphdef"], tmp_path):
        with refused("no_meta_graph"):
            memory.load("g", source, meta_graph="serve")
    for number, (_, source) in enumerate(sources(saved_model(tmp_path / "model"), tmp_path)):
        assert list(memory.load(f"g{number}", source, meta_graph="train,gpu").view()) == ["only"]


def test_custom_ops_come_from_any_source(tmp_path):
    ops = proto.OpList(op=[{"name": "Custom", "output_arg": [{"name": "y", "type": "DT_INT32"}]}])
    for _, source in sources(ops, tmp_path):
        with gstore.open(":memory:", ops=source) as store:
            assert list(store.load("g", graph_def("a Custom")).view()["a"].output_types) == [gstore.DType.INT32]
