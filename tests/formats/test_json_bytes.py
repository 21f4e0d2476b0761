"""Bytes in protobuf's JSON are standard base64, which Python 3.15 warns of when protobuf decodes it as URL-safe."""

import base64
import json

import pytest
from graphs import commit

import gstore

DATA = b"\xfb\xef\xbe\xff\xff\xff"
STANDARD = "++++////"


@pytest.fixture(autouse=True)
def strict_base64(monkeypatch):
    """Fail on any Python where 3.15 would warn."""
    decode = base64.urlsafe_b64decode

    def strictly(encoded):
        if set(encoded) & set(b"+/"):
            pytest.fail(f"{encoded!r} is not URL-safe")
        return decode(encoded)

    monkeypatch.setattr(base64, "urlsafe_b64decode", strictly)


def test_the_log_keeps_standard_base64_and_replays(quick):
    graph, other = quick("a"), quick("a")
    commit(graph, ("set_attr", "a", "_one", DATA), ("set_attr", "a", "_list", [DATA]))
    edits = graph.revision(2).edits
    assert [edit["value"] for edit in edits] == [{"s": STANDARD}, {"list": {"s": [STANDARD]}}]
    with other.mutate() as m:
        m.run(edits)
    assert dict(other.view()["a"].attrs) == {"_one": DATA, "_list": [DATA]}


@pytest.mark.parametrize("encoded", [STANDARD, "----____"])
def test_a_json_file_is_read_in_either_alphabet(memory, tmp_path, encoded):
    packed = {"@type": "type.googleapis.com/tensorflow.AttrValue", "s": encoded}
    document = {
        "metaInfoDef": {"anyInfo": packed},
        "graphDef": {"node": [{"name": "a/b+c", "op": "NoOp", "attr": {"_x": {"s": encoded}}}]},
    }
    memory.load("g", json.dumps(document).encode()).view().export(tmp_path / "g.meta")
    meta_graph = gstore.proto.MetaGraphDef.FromString((tmp_path / "g.meta").read_bytes())
    [node] = meta_graph.graph_def.node
    assert (node.name, node.attr["_x"].s) == ("a/b+c", DATA)
    assert gstore.proto.AttrValue.FromString(meta_graph.meta_info_def.any_info.value).s == DATA
