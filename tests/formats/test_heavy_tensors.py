"""A heavy tensor goes from its file to the store and back in chunks, and is stored as any other way would store it."""

import random
import tracemalloc

import pytest

import gstore
from gstore import proto
from gstore.core import wire

MEGABYTE = 2**20


def constant(name, seed, size=MEGABYTE):
    tensor = {
        "dtype": 4,
        "tensor_shape": {"dim": [{"size": size}]},
        "tensor_content": random.Random(seed).randbytes(size),
    }
    return proto.NodeDef(name=name, op="Const", attr={"dtype": {"type": 4}, "value": {"tensor": tensor}})


def heavy_graph():
    """With twins, a tensor in a function, and two that do not end in their content."""
    nodes = [constant(name, seed) for name, seed in zip("abcde", (0, 0, 1, 2, 3), strict=True)]
    nodes[3].attr["value"].tensor.int_val.append(1)
    nodes[4].attr["value"].tensor.MergeFromString(b"\xf8\x7f\x01")  # a field of some later TensorFlow
    nodes[2].attr["frame_name"].CopyFrom(nodes[0].attr["value"])  # which is never moved to a blob
    function = {"signature": {"name": "f"}, "node_def": [constant("inner", 4)]}
    return proto.GraphDef(node=nodes, library={"function": [function]})


def saved_model(*tags):
    return proto.SavedModel(
        meta_graphs=[{"graph_def": heavy_graph(), "meta_info_def": {"tags": [tag]}} for tag in tags]
    )


@pytest.mark.parametrize(
    ("message", "exported"),
    [
        (heavy_graph, "out"),
        (lambda: proto.MetaGraphDef(graph_def=heavy_graph()), "out"),
        (lambda: saved_model("serve"), "out/saved_model.pb"),
        (lambda: saved_model("serve", "train"), "out/saved_model.pb"),
    ],
    ids=["graph", "meta graph", "saved model", "two meta graphs"],
)
def test_a_file_is_stored_as_its_message_is(memory, tmp_path, message, exported):
    original = message()
    (tmp_path / "in").write_bytes(original.SerializeToString())
    graph = memory.load("g", tmp_path / "in")
    graph.view().export(tmp_path / "out")
    assert type(original).FromString((tmp_path / exported).read_bytes()) == original
    assert graph.update(original) is None
    assert graph.view()["a"].attrs["value"].numpy().tobytes() == random.Random(0).randbytes(MEGABYTE)
    assert memory.verify()


def test_a_value_that_is_given_twice_is_merged_as_protobuf_does(memory, tmp_path):
    values = [constant("a", 0).attr["value"], proto.AttrValue(tensor={"version_number": 1})]
    entry = wire.delimited(1, b"value") + b"".join(wire.delimited(2, value.SerializeToString()) for value in values)
    data = wire.delimited(1, proto.NodeDef(name="a", op="Const").SerializeToString() + wire.delimited(5, entry))
    (tmp_path / "g.pb").write_bytes(data)
    assert memory.load("g", tmp_path / "g.pb").view().to_graph_def() == proto.GraphDef.FromString(data)


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.99])
def test_a_file_that_is_cut_inside_a_tensor_is_refused(memory, tmp_path, kept):
    data = heavy_graph().SerializeToString()
    (tmp_path / "g.pb").write_bytes(data[: int(kept * len(data))])
    with pytest.raises(gstore.FormatError, match="cut off or damaged"):
        memory.load("g", tmp_path / "g.pb")


@pytest.mark.slow
def test_a_tensor_is_never_in_memory_whole(tmp_path):
    size = 96 * MEGABYTE
    data = proto.GraphDef(node=[constant("table", 0, size)]).SerializeToString(deterministic=True)
    (tmp_path / "g.pb").write_bytes(data)
    with gstore.open(tmp_path / "s.db") as store:
        tracemalloc.start()
        try:
            store.load("g", tmp_path / "g.pb").view().export(tmp_path / "out.pb")
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < size / 2
    assert proto.GraphDef.FromString((tmp_path / "out.pb").read_bytes()) == proto.GraphDef.FromString(data)
