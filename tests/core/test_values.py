"""Values keep their type and bytes, under either implementation of protobuf, and small constants can be seen."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from google.protobuf.wrappers_pb2 import UInt64Value
from graphs import EXAMPLE, commit, commit_unchecked, refused

import gstore
from gstore import DType, Shape, proto
from gstore.cli import main

NUMBER_TYPES = [DType(n) for n in range(1, 34) if n not in (DType.STRING, DType.RESOURCE, DType.VARIANT)]
LARGEST = float(np.finfo(np.float32).max)


@pytest.fixture
def graph(memory):
    return memory.load("g", b'node { name: "a" op: "NoOp" }')


@pytest.fixture
def const(graph):
    """Build a Const, by default under a fresh name, and give its tensor."""

    def build(value, dtype=None, name=None, check=None):
        name = name or f"c{graph.head}"
        with graph.mutate(check=check) as m:
            m.build(name, "Const", attrs={"value": value} | ({"dtype": dtype} if dtype else {}))
        return graph.view()[name].attrs["value"]

    return build


def tensor_proto(dtype, dims, **fields):
    return proto.TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": size} for size in dims]}, **fields)


@pytest.mark.parametrize(
    "value",
    [b"a\0", "a\0", np.bytes_(b"a\0"), np.str_("a\0"), [[b"a\0"]], np.array(["a\0"], object), [np.array(b"a\0", "O")]],
)
def test_a_string_keeps_its_trailing_nuls(const, value):
    assert list(const(value).to_proto().string_val) == [b"a\0"]


def test_a_string_attribute_keeps_its_trailing_nuls(graph):
    commit(graph, ("set_attr", "a", "_k", [np.bytes_(b"a\0"), np.str_("b\0")]))
    assert graph.view()["a"].attrs["_k"] == [b"a\0", b"b\0"]


@pytest.mark.parametrize("dtype", NUMBER_TYPES, ids=str)
def test_plain_numbers_take_any_type(const, dtype):
    value = const([[True, 0], [1.0, 1 + 0j]], dtype)
    assert (value.dtype, np.asarray(value).tolist()) == (dtype, [[1, 0], [1, 1]])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *[(256, "uint8"), (-1, "uint64"), (2**64, None), ([-1, 2**63], None), (8, "int4"), (128, "qint8")],
        *[(2.5, "int32"), (np.nan, "int64"), (2, "bool"), (1j, "float"), (10**400, "double"), (1e39, None)],
        *[(1e39j, "complex64"), (7e4, "half"), (500, "float8_e4m3fn"), (np.inf, "float8_e4m3fn")],
        *[(100, "float4_e2m1fn"), (np.nan, "float4_e2m1fn"), ("1", "int32"), (1, "string"), (1, "resource")],
        *[([1, "a"], None), ([[1], [1, 2]], None), ([None], None), ([np.int8(1), np.float32(1)], None)],
    ],
    ids=lambda each: f"{each!s:.20}",
)
def test_a_value_that_does_not_fit_is_refused(const, value, dtype):
    with refused("bad_attr", "'value' does not fit"):
        const(value, dtype)


def test_every_edit_refuses_a_number_that_does_not_fit(graph, const):
    const(1, "uint8", "c")
    added = ("add_node", "d", "Const", [], "", {"value": 300, "dtype": "uint8"})
    for edit in [("set_attr", "c", "value", 300), added, ("set_attr", "a", "f", 1e39)]:
        with pytest.raises(gstore.Error, match="cannot hold"):
            commit(graph, edit)


@pytest.mark.parametrize(
    ("value", "declared", "dtype"),
    [
        ([1, 2.5], None, "float"),
        ([], None, "float"),
        ([], "string", "string"),
        ([2**40], None, "int64"),
        ([2**64 - 1, 1], None, "uint64"),
        ([np.float64([0.1]), np.float64([2])], None, "double"),
        ([np.int8(1), 2], None, "int8"),
        ([np.float64(0.1)], "float", "double"),
        ([-1, np.int64(6)], "int32", "int32"),
        (np.array([2**63, 1], object), None, "uint64"),
        (np.array([1, -2], ml_dtypes.int4), None, "int4"),
        ([ml_dtypes.bfloat16(2)], None, "bfloat16"),
    ],
)
def test_a_value_keeps_its_type_or_gets_one_that_holds_it(const, value, declared, dtype):
    held = const(value, declared, check=declared in (None, dtype))  # a value of another type is refused if checked
    assert (str(held.dtype), np.asarray(held).tolist()) == (dtype, np.array(value, object).tolist())


@pytest.mark.parametrize("dtype", NUMBER_TYPES, ids=str)
def test_what_is_read_changed_and_written_back_keeps_its_type(graph, const, dtype):
    values = np.asarray(const([1, 1], dtype, "c"))
    values[0] = 0
    assert not commit(graph, ("set_attr", "c", "value", values)).warnings
    held = graph.view()["c"].attrs["value"]
    assert (held.dtype, np.asarray(held).tolist()) == (dtype, [0, 1])


def test_a_bfloat16_constant_can_be_made_float_value_first(graph, const):
    const([1], "bfloat16", "c")
    commit(graph, ("set_attr", "c", "value", np.float32([0.1])), ("set_attr", "c", "dtype", "float"))
    np.testing.assert_array_equal(graph.view()["c"].attrs["value"].numpy(), np.float32([0.1]), strict=True)


def test_a_mixed_list_keeps_its_order_or_is_refused(graph):
    commit(graph, ("set_attr", "a", "_k", ["x", 2, True]))
    assert graph.view()["a"].attrs["_k"] == [b"x", 2, True]
    with pytest.raises(gstore.Error, match="mixes bool and int"):
        commit(graph, ("set_attr", "a", "_k", [True, 2]))


def test_packed_strings_are_read_unless_they_are_cut_off(const):
    strings = [b"", b"x" * 300, b"a\0"]
    content = b"".join(varint(len(each)) or b"\0" for each in strings) + b"".join(strings)
    assert const(tensor_proto(DType.STRING, [3], tensor_content=content)).numpy().tolist() == strings
    for damaged in (content[:2], content[:-1], content + b"x", b"\x80" * 20):
        held = const(tensor_proto(DType.STRING, [3], tensor_content=damaged))
        with refused("bad_tensor", "cut off"):
            held.numpy()


def test_surplus_values_are_ignored(const):
    assert const(tensor_proto(DType.STRING, [0], string_val=[b""])).numpy().shape == (0,)
    assert const(tensor_proto(DType.INT32, [2], int_val=[1, 2, 3])).numpy().tolist() == [1, 2]


@pytest.mark.parametrize("dtype", NUMBER_TYPES, ids=str)
def test_tensorflow_agrees_on_every_type_in_both_directions(tf, const, dtype):
    theirs = tf.as_dtype(int(dtype))
    every_kind_of_bits = np.array([-2, 1, 0, 3, -1]).astype(theirs.as_numpy_dtype)
    for values, shape in [(every_kind_of_bits, [5]), (every_kind_of_bits[:1], [2, 2]), (every_kind_of_bits[:0], [0])]:
        written = tf.make_tensor_proto(values, theirs, shape)
        expected = tf.io.parse_tensor(written.SerializeToString(), theirs)
        read = const(written).numpy()
        assert (read.dtype, read.tolist()) == (expected.numpy().dtype, expected.numpy().tolist())
        for given in (expected, tf.make_ndarray(written), read):
            ours = const(given, dtype if given is read else None).to_proto()
            assert tf.io.parse_tensor(ours.SerializeToString(), theirs).numpy().tolist() == read.tolist()


def test_tensorflows_objects_are_values(tf, graph, const):
    assert const(tf.Variable(b"a\0")).numpy().tolist() == b"a\0"
    assert const(tf.Variable([1], dtype=tf.int64)).dtype == DType.INT64
    assert const([tf.constant(0.1, tf.float64)] * 2).numpy().tolist() == [0.1, 0.1]
    assert const(tf.TensorShape([2, 3])).numpy().tolist() == [2, 3]
    shapes = [tf.TensorShape([None, 2]), tf.TensorShape(None), tf.TensorShape([]).as_proto()]
    commit_unchecked(graph, ("set_attr", "a", "shapes", shapes), ("set_attr", "a", "T", tf.int8))
    assert dict(graph.view()["a"].attrs) == {"T": DType.INT8, "shapes": [Shape([None, 2]), Shape(None), Shape([])]}
    with tf.Graph().as_default(), refused("bad_attr", "eager tensor"):
        const(tf.constant(1))


@pytest.mark.parametrize("number", [3.4028235e38, "3.4028235e+38", 3.40282347e38, 34028235 * 10**31])
def test_the_largest_float_is_read_from_json_and_replayed(memory, graph, number):
    attrs = {
        "f": {"f": number},
        "list": {"list": {"f": [number]}},
        "real": {"tensor": {"dtype": "DT_FLOAT", "floatVal": [number]}},
        "complex": {"tensor": {"dtype": "DT_COMPLEX64", "scomplex_val": [number, 0]}},
        "double": {"tensor": {"dtype": "DT_DOUBLE", "doubleVal": [number]}},
    }
    definition = {"name": "n", "op": "NoOp", "attr": attrs}
    loaded = memory.load("json", json.dumps({"node": [definition]}).encode())
    commit_unchecked(graph, ("run", [{"do": "add_node", "def": definition}]))
    replayed = graph.fork("replayed", 1)
    commit_unchecked(replayed, ("run", graph.revision().edits))
    for each in (loaded, graph, replayed):
        held = {key: np.asarray(value).item() for key, value in each.view()["n"].attrs.items()}
        assert held == dict.fromkeys(attrs, LARGEST) | {"double": float(number)}


@pytest.mark.parametrize("number", [3.41e38, "-1e39", 10**39])
def test_a_float_that_is_too_large_is_refused_in_json(graph, number):
    with refused("bad_edit", "float cannot hold"):
        commit(graph, ("run", [{"do": "set_attr", "node": "a", "key": "k", "value": {"f": number}}]))


@pytest.mark.parametrize(
    ("value", "dtype", "text"),
    [
        (0.3, "float", "0.3"),
        (0.3, "bfloat16", "0.3"),
        (65504, "half", "65504.0"),
        (0.3, "float8_e5m2", "0.3125"),
        ([np.nan, -LARGEST], "float", "[NaN, -3.4028235e+38]"),
        (0.1 + 2j, "complex64", "0.1+2j"),
        ([[1], [-2]], "int4", "[[1], [-2]]"),
        (2**64 - 1, "uint64", "18446744073709551615"),
        (True, "bool", "true"),
        ("é/vocab.txt\n", "string", '"é/vocab.txt\\n"'),
    ],
)
def test_a_small_constant_shows_its_value_and_is_found_by_it(graph, const, value, dtype, text):
    const(value, dtype, "c", check=False)
    const(7.0)
    assert graph.view()["c"].attrs.small_values() == {"value": text}
    assert [each.name for each in graph.view().find(attrs={"value": value})] == ["c"]


def test_a_search_finds_any_encoding_of_a_value_and_nothing_else(graph, const):
    const(tensor_proto(DType.FLOAT, [2], float_val=[0.3]), name="listed")
    const([0.3, 0.3], "double", "packed")
    const(0, "half", "zero")
    const(False, name="no")
    const("x" * 600, name="long")

    def found(value):
        return [each.name for each in graph.view().find(attrs={"value": value})]

    assert found([0.3, 0.3]) == ["listed", "packed"]
    assert found(np.float32([0.3, 0.3])) == ["listed"]
    assert (found(0), found(False), found("x" * 600)) == (["zero"], ["no"], ["long"])
    assert found(0.3) == found(1e-9) == found("x") == []


def test_a_large_or_damaged_constant_shows_no_value(graph, const):
    const(list(range(17)))
    const(tensor_proto(DType.FLOAT, [10**12, 0]))
    const(tensor_proto(DType.FLOAT, [2], tensor_content=b"cut"))
    assert [each.attrs.small_values() for each in graph.view().find(op="Const")] == [{}, {}, {}]


def test_commands_show_small_constants_and_keep_their_json(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, ["--store", str(tmp_path / "s.db"), *arguments], catch_exceptions=False).stdout

    with gstore.open(tmp_path / "s.db") as store, store.load("g", EXAMPLE).mutate() as m:
        m.build("limit", "Const", attrs={"value": 0.3})
    assert run("find", "g", "--attr", "value=0.3").split() == ["limit", "Const", "[]"]
    assert "value = float[] 0.3" in run("node", "g", "limit")
    described = json.loads(run("node", "g", "limit", "--json"))
    assert (described["attrs"]["value"], described["values"]) == ("float[]", {"value": "0.3"})
    assert "attr value: float[] 0.3\n" in run("show", "g@2")

    run("set", "g", "limit", "--attr", "value=0.5")
    assert "attr value: float[] 0.3 -> float[] 0.5\n" in run("diff", "g")
    [change] = json.loads(run("diff", "g", "--json"))["nodes"][0]["changes"]
    assert [change[key] for key in ("old", "new", "old_value", "new_value")] == ["float[]", "float[]", "0.3", "0.5"]


def varint(number):
    return UInt64Value(value=number).SerializeToString()[1:]  # without its tag


def delimited(field_number, payload):
    return varint(field_number << 3 | 2) + varint(len(payload)) + payload


def awkward_binary():
    """Attributes out of order, an unknown field, and NaNs with a sign and a payload."""
    nan_bits = struct.pack("<I", 0xFFC00001)
    nan = b"\x25" + nan_bits  # AttrValue.f
    large = delimited(8, b"\x08\x01" + delimited(5, nan_bits * 200))  # a float tensor, in float_val
    attrs = [delimited(1, key) + delimited(2, value) for key, value in [(b"z", nan), (b"a", large)]]
    fields = [(1, b"n"), (99, b"new"), *((5, attr) for attr in attrs), (2, b"NoOp")]
    return delimited(1, b"".join(delimited(*field) for field in fields))


AWKWARD_TEXT = """node { name: "n" op: "NoOp"
  attr { key: "f" value { f: 3.40282347e+38 } }
  attr { key: "s" value { s: "f: 3.40282347e+38" } }
  attr { key: "double" value { tensor { dtype: DT_DOUBLE double_val: 3.40282347e+38 } } }
  attr { key: "list" value { list { f: [inf,
    -3.4028235e38] } } } }
"""
LOAD_AND_EDIT = """
import json, sys
from google.protobuf.internal import api_implementation
import gstore

store, found = gstore.open(":memory:"), []
for number, path in enumerate(sys.argv[1:]):
    graph = store.load(f"g{number}", path)
    with graph.mutate() as m:
        m.rename(next(iter(m.view)), "first")
        limit = m.build("limit", "Const", attrs={"value": [0.5] * 200})
        m.build("leaky", "LeakyRelu", limit, attrs={"alpha": 3.4028235e38})
    exported = f"{number}.{path.rpartition('.')[2]}"
    graph.view().export(exported)
    found.append([open(exported, "rb").read().hex(), graph.revision().edits])
try:
    store["g1"].view().export("unknown_fields.pbtxt")
except gstore.Error as error:
    found.append(error.kind)
print(json.dumps([api_implementation.Type(), "ml_dtypes" in sys.modules, found]))
"""


@pytest.mark.slow
def test_protobuf_in_pure_python_stores_the_same(tmp_path):
    (tmp_path / "awkward.pb").write_bytes(awkward_binary())
    (tmp_path / "awkward.pbtxt").write_text(AWKWARD_TEXT)
    with_assets = proto.MetaGraphDef(graph_def={"node": [{"name": "n", "op": "NoOp"}]})
    assets = with_assets.collection_def["saved_model_assets"].any_list.value
    for name in ("n:0", "other:0"):
        asset = proto.AssetFileDef(tensor_info={"name": name})
        assets.add(type_url="type.googleapis.com/tensorflow.AssetFileDef", value=asset.SerializeToString())
    (tmp_path / "assets.meta").write_bytes(with_assets.SerializeToString())
    search_path = os.pathsep.join([str(Path(gstore.__file__).parent.parent), os.environ.get("PYTHONPATH", "")])

    def stored_by(implementation):
        environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": implementation, "PYTHONPATH": search_path}
        command = [sys.executable, "-c", LOAD_AND_EDIT, EXAMPLE, "awkward.pb", "awkward.pbtxt", "assets.meta"]
        used, imported_ml_dtypes, found = json.loads(subprocess.check_output(command, env=environment, cwd=tmp_path))
        assert (used, imported_ml_dtypes) == (implementation, False)
        return found

    assert stored_by("python") == stored_by("upb")


def test_the_largest_float_is_read_from_text(memory):
    attrs = memory.load("g", AWKWARD_TEXT.encode()).view()["n"].attrs
    assert (attrs["f"], attrs["list"]) == (LARGEST, [np.inf, -LARGEST])
    assert (attrs["s"], attrs["double"].numpy().item()) == (b"f: 3.40282347e+38", 3.40282347e38)
