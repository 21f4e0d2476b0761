"""A loaded graph exports as it was, a faulty one is refused or repaired, and a name chooses the export's format."""

import gzip
import pickle
import sys

import pytest
from google.protobuf import text_format
from graphs import EXAMPLE, commit, graph_def, inputs, meta_graph, node, refused, saved_model, with_function

import gstore
from gstore import proto

POOL = proto.GraphDef.DESCRIPTOR.file.pool
UNKNOWN_FIELD = b"\xf8\x3e\x07"


def odd_graph():
    graph = with_function()
    graph.node.extend(
        [node("a:1 Odd x:0 x:01 ^x"), node("'\"é☃😀\\\x1b Odd a:1:0", "/gpu:0", big={"s": b"\xff" * 2000})]
    )
    graph.node[0].experimental_debug_info.original_node_names.append("was")
    graph.node[0].attr["call"].func.CopyFrom(proto.NameAttrList(name="f", attr={"b": {"i": 1}, "a": {}}))
    graph.library.gradient.add(function_name="f", gradient_func="unused")
    graph.library.function.append(graph.library.function[1])
    graph.library.function[0].node_def.append(node("a Neg a"))  # named like the argument that it reads
    for message in (graph, graph.node[1], graph.node[0].attr["dtype"], graph.library.function[0]):
        message.MergeFromString(UNKNOWN_FIELD)
    return graph


@pytest.mark.parametrize("make", [odd_graph, graph_def, proto.GraphDef])
def test_a_graph_comes_back_equal(store, make):
    assert store.load("g", make()).view().to_graph_def() == make()


@pytest.mark.parametrize("name", ["m.meta", "m.meta.gz", "m.meta.txt"])
def test_a_meta_graph_comes_back_equal_in_each_form(store, tmp_path, name):
    store.load("g", meta_graph()).view().export(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    data = gzip.decompress(data) if name.endswith(".gz") else data
    read = (
        text_format.Parse(data, proto.MetaGraphDef(), descriptor_pool=POOL)
        if name.endswith(".txt")
        else proto.MetaGraphDef.FromString(data)
    )
    assert read == meta_graph()
    assert not store["g"].diff(None, tmp_path / name)


@pytest.mark.parametrize(("tags", "names"), [(None, 8), ("gpu,train", 1)])
def test_a_saved_model_comes_back_with_its_files_and_other_meta_graphs(store, tmp_path, tags, names):
    message = saved_model(tmp_path / "in")
    view = store.load("g", tmp_path / "in", meta_graph=tags).view()
    view.export(tmp_path / "out")
    assert len(view) == names
    assert proto.SavedModel.FromString((tmp_path / "out/saved_model.pb").read_bytes()) == message
    index = "variables/variables.index"
    assert (tmp_path / "out" / index).read_bytes() == (tmp_path / "in" / index).read_bytes()
    assert (tmp_path / "out/assets").is_dir()


def test_the_fingerprint_is_left_out_exactly_when_the_content_differs(store, tmp_path):
    saved_model(tmp_path / "in")
    graph, out = store.load("g", tmp_path / "in"), tmp_path / "out"
    for device, kept in (("/cpu:0", False), ("", True), ("/cpu:1", False)):
        commit(graph, ("set_device", "y", device))
        graph.view().export(out)
        assert (out / "fingerprint.pb").exists() == kept
        assert graph.update(out) is None


def test_equal_content_exports_equal_bytes_whatever_the_order_of_fields(memory, tmp_path):
    pieces = [
        proto.NodeDef(**field).SerializeToString()
        for field in ({"attr": {"b": {"i": 1}}}, {"input": ["x"]}, {"op": "Neg"})
    ]
    pieces += [
        proto.NodeDef(**field).SerializeToString()
        for field in ({"attr": {"a": {"i": 2}}}, {"name": "y", "device": "d"})
    ]
    for number, data in enumerate((b"".join(pieces), proto.NodeDef.FromString(b"".join(pieces)).SerializeToString())):
        whole = graph_def("x").SerializeToString() + bytes([10, len(data)]) + data
        memory.load(f"g{number}", whole).view().export(tmp_path / f"{number}.pb.gz")
    assert (tmp_path / "0.pb.gz").read_bytes() == (tmp_path / "1.pb.gz").read_bytes()
    assert inputs(memory["g0"].view()) == {"x": "", "y": "x"}


def test_a_control_input_listed_twice_comes_out_once(quick):
    assert inputs(quick("a", "b", "c NoOp ^b ^a ^b").view())["c"] == "^b ^a"


FAULTY = ("a", "a", "a Other", "b Neg b ^b", "c Neg ^a a", "d Neg gone:1")


def test_every_fault_is_listed_and_nothing_is_stored(store, load):
    with refused("duplicate_name", "6 faults") as caught:
        load(*FAULTY)
    assert {(fault.kind, fault.nodes) for fault in caught.value.faults} == {
        ("duplicate_name", ("a",)),
        ("self_loop", ("b",)),
        ("regular_after_control", ("c",)),
        ("missing_fanin", ("d", "gone")),
    }
    assert pickle.loads(pickle.dumps(caught.value)).faults == caught.value.faults
    assert store.verify() == {}


def test_repair_loads_a_faulty_graph_and_logs_each_repair(load):
    with pytest.warns(gstore.GraphWarning):
        graph = load(*FAULTY, repair=True)
    view = graph.view()
    assert inputs(view) == {"a": "", "a_1": "", "b": "b/self", "c": "a ^a", "d": "gone:1", "gone": "", "b/self": ""}
    assert [each.name for each in view.to_graph_def().node] == ["a", "a_1", "b", "c", "d"]
    repairs = graph.log()[0].edits[0]["repairs"]
    assert len(repairs) == 6
    assert repairs[0]["problem"] == "two nodes are named 'a'"
    assert repairs[0]["message"] == "two nodes are named 'a'; dropped the identical copy"
    with refused("ill_formed", "stands in"):
        commit(graph, ("set_op", "gone", "Const"))
    commit(graph, ("add_node", "gone", "Split"), check=False)
    assert not graph.view()["gone"].stand_in


def test_a_long_list_of_faults_is_cut_short(quick):
    with refused("missing_fanin", "30 faults", "and 10 more"):
        quick(*(f"n{i} Neg gone{i}" for i in range(30)))


def test_a_name_is_loaded_only_once(store):
    store.load("net", EXAMPLE)
    with refused("exists", "update()"):
        store.load("net", graph_def("a"))
    with refused("bad_name"):
        store.load("a@b", graph_def("a"))
    with refused("no_graph", "did you mean 'net'"):
        store["nett"]
    assert len(store["net"].view()) == 21


def test_a_failed_export_leaves_what_was_there(memory, tmp_path):
    (tmp_path / "out.pbtxt").write_text("precious")
    with refused("unknown_fields", "binary"):
        memory.load("g", odd_graph()).view().export(tmp_path / "out.pbtxt")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.pbtxt", "precious")]


def test_export_does_not_overwrite_an_unrelated_folder_or_a_store(tmp_path):
    saved_model(tmp_path / "in")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes").touch()
    with gstore.open(tmp_path / "in/s.db") as store:
        view = store.load("g", tmp_path / "in").view()
        for target, why in (
            ("mine", "neither empty"),
            ("in", "database"),
            ("in/s.db", "database"),
            ("mine/notes/deep/out", "notes' is no folder"),
        ):
            with refused("unwritable", why):
                view.export(tmp_path / target)
        view.export(tmp_path / "out")
    assert not list((tmp_path / "out").glob("s.db*"))


def test_a_narrower_format_chosen_by_name_is_announced(memory, tmp_path):
    with pytest.warns(gstore.GraphWarning, match="only that much"):
        memory.load("g", meta_graph()).view().export(tmp_path / "g.pb")
    assert proto.GraphDef.FromString((tmp_path / "g.pb").read_bytes()) == meta_graph().graph_def


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("net.meta.v2.pb", "graphdef"),
        ("net.meta.pb", "graphdef"),
        ("net.meta.v2.pbtxt.gz", "graphdef_text"),
        ("net.pb.meta", "metagraph"),
        ("net.meta.pbtxt", "metagraph_text"),
        ("net.meta.old", "graphdef"),
    ],
)
def test_only_the_ending_of_a_name_chooses_the_format(memory, tmp_path, name, format):
    memory.load("g", EXAMPLE).view().export(tmp_path / name)
    assert memory.load("back", tmp_path / name).revision().edits[0]["format"] == format


@pytest.mark.parametrize("name", ["saved_model.pb", "saved_model.pbtxt"])
def test_a_saved_model_is_not_exported_to_the_name_of_its_main_file(memory, tmp_path, name):
    saved_model(tmp_path / "in")
    with refused("bad_format", "is a folder"):
        memory.load("g", tmp_path / "in").view().export(tmp_path / name)


def test_a_name_that_promises_another_format_is_refused(memory, tmp_path):
    with refused("bad_format", ".tflite"):
        memory.load("g", EXAMPLE).view().export(tmp_path / "model.tflite")


def test_a_load_reports_progress(memory):
    stages = []
    with gstore.on_progress(lambda stage, done, total: stages.append(stage)):
        memory.load("g", EXAMPLE)
    assert {"Reading nodes", "Storing nodes"} <= set(stages)


@pytest.mark.parametrize("late", [b"\x22\x00", b"\x22\x02/b", b"\x12\x00", b"\x12\x01B", b"\x0a\x01y", b"\x1a\x01w"])
@pytest.mark.parametrize("attrs", [{}, {"T": {"type": 1}}])
def test_a_field_that_comes_late_or_twice_is_read_as_protobuf_reads_it(memory, late, attrs):
    odd = proto.NodeDef(name="x", op="A", device="/a", attr=attrs).SerializeToString() + late
    data = graph_def("w A").SerializeToString() + bytes([0x0A, len(odd)]) + odd
    assert memory.load("g", data).view().to_graph_def() == proto.GraphDef.FromString(data)


@pytest.mark.slow
def test_a_load_on_two_threads_leaves_the_switch_interval_as_it_was(memory):
    nodes = [{"name": f"n{i}", "op": "A", "input": [f"n{i - 1}:1"] if i else []} for i in range(20_000)]
    graph = proto.GraphDef(node=nodes)
    before = sys.getswitchinterval()
    during = []
    with gstore.on_progress(lambda *_: during.append(sys.getswitchinterval())):
        assert memory.load("g", graph).fork("f").view().to_graph_def() == graph
    graph.node[-1].input.append(f"n0:{2**31}")
    with refused("limit", "port above"):
        memory.load("bad", graph)
    assert min(during) < before == sys.getswitchinterval()
    assert list(memory) == ["f", "g"]


@pytest.mark.parametrize("odd_input", ["x", "x:0", f"x:{2**31 - 1}"])
@pytest.mark.sampled
def test_the_rows_of_a_large_graph_hold_odd_names_and_inputs(memory, odd_input):
    odd_names = ['"quoted"', "back\\slash\\u0041", "é☃😀", "\x1b\n\x7f", "12", "1e3", "null", "[1]", ""]
    names = [*odd_names, *(f"n{i}" for i in range(26_000))]
    graph = proto.GraphDef(node=[{"name": "x", "op": "A"}])
    for name, previous in zip(names, ["x", *names], strict=False):
        graph.node.add(name=name, op="B", input=[previous])
    graph.node[-1].input.extend([odd_input] * 10)
    memory.load("g", graph)
    memory.verify()
    stored = memory.sql("SELECT consumer, source FROM v_edges WHERE input_index = 0")
    assert dict(stored) == dict(zip(names, ["x", *names], strict=False))
    assert memory["g"].view()[names[-1]].regular_fanins[-1].port == int(odd_input.partition(":")[2] or 0)
