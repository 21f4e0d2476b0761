"""Tables for pandas, what Jupyter shows, and the hint of a search that misses a model's functions."""

import pickle
import re
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import pytest
from calls import RELU, call, model
from graphs import commit, floats, node
from loaders import MONDAY, TUESDAY

import gstore

HOSTILE = "<img src=x onerror=alert(1)>&amp;"


def dtypes(table):
    return {name: str(dtype) for name, dtype in table.to_pandas().dtypes.items()}


def shown(result):
    """Return the parsed HTML that Jupyter is given."""
    return ElementTree.fromstring(result._repr_html_())


def text_of(result):
    return " ".join(shown(result).itertext())


def test_the_rows_of_a_query_keep_their_numbers_on_each_engine(load, store):
    load("a", "b")
    query = """SELECT count(*) AS n, sum(CAST(2 AS bigint)) AS total, avg(3) AS mean, min(name) AS first
               FROM v_nodes"""
    assert dtypes(store.sql(query)) == {"n": "int64", "total": "int64", "mean": "float64", "first": "string"}
    gaps = store.sql("SELECT 9007199254740993 AS a, 1 AS a UNION ALL SELECT NULL, 2").to_pandas()
    assert list(gaps.columns) == ["a", "a"] and gaps.iloc[:, 0].dropna().tolist() == [2**53 + 1]


def test_variables_and_layers_have_a_row_each(memory):
    view = memory.load("net", MONDAY).view()
    variables = view.variables.to_pandas().set_index("name")
    assert list(variables.index) == list(view.variables)
    assert variables.loc["head/kernel"].tolist()[:5] == ["float", (6, 3), 18, 72, True]
    layers = view.layers().to_pandas()
    assert layers["parameters"].sum() == variables["size"].sum()
    assert layers.iloc[-1].tolist()[2:] == [((None, 3),), 21, 18, ("head/kernel", "head/bias")]


def test_the_log_has_a_column_for_each_key_of_metadata(store):
    graph = store.load("net", MONDAY, metadata={"accuracy": 1, "steps": 7, "author": "a", "metadata.author": "b"})
    graph.update(TUESDAY, metadata={"accuracy": 0.5, "passed": True})
    graph.expire(keep_last=1)
    log = graph.log().to_pandas()
    assert log["accuracy"].tolist() == [0.5, 1] and log["time"][0] == graph.revision().time
    assert log["expired"].isna().tolist() == [True, False]
    assert log.loc[1, ["author", "metadata.metadata.author", "metadata.author"]].tolist()[1:] == ["a", "b"]
    wanted = {"number": "int64", "time": "datetime64[us, UTC]", "steps": "Int64", "passed": "boolean"}
    assert wanted.items() < dtypes(graph.log()).items()


def test_an_empty_result_keeps_its_columns(store):
    full, empty = store.load("net", MONDAY), store.create("empty")
    assert dtypes(full.log(author="nobody at all")) == dtypes(full.log())
    assert dtypes(empty.view().variables) == dtypes(full.view().variables)
    assert dtypes(empty.view().layers()) == dtypes(full.view().layers())
    rows = store.sql("SELECT name, op FROM v_nodes WHERE op = 'none'")
    assert list(rows.to_pandas().columns) == ["name", "op"] and text_of(rows) == "name op 0 rows"
    assert "0 nodes" in text_of(empty.view())


def test_the_tables_are_still_lists(memory):
    graph = memory.load("net", MONDAY)
    for table in (graph.log(), graph.view().layers(), memory.sql("SELECT 1")):
        assert isinstance(table, list) and table == list(table) and repr(table) == repr(list(table))
        assert pickle.loads(pickle.dumps(table)).to_pandas().equals(table.to_pandas())


def test_only_to_pandas_needs_pandas():
    program = """if True:
        import sys, gstore
        sys.modules["pandas"] = None
        rows = gstore.open(":memory:").sql("SELECT 1")
        print(rows._repr_html_())
        rows.to_pandas()"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "<table>" in done.stdout
    assert done.stderr.endswith("FormatError: this needs `pip install 'gstore-graphs[pandas]'`\n")


def test_users_text_stays_text(store):
    graph = store.load("net", model([node("y Identity x")], **{HOSTILE: "y:0"}), metadata={HOSTILE: HOSTILE})
    with graph.mutate(HOSTILE + "\x1b", check=False) as m:
        m.rename("y", HOSTILE.replace(" ", "_"))
    results = [graph.view(), graph.view().layers(depth=1), graph.diff(1), graph.log(), store.sql("SELECT ?", [HOSTILE])]
    for result in results:
        assert "onerror=alert(1)>&amp;" in text_of(result) and shown(result).find(".//img") is None


def test_a_view_shows_its_signatures_and_a_diff_its_variables_first(memory):
    graph = memory.load("net", MONDAY)
    graph.update(TUESDAY)
    view = graph.view()
    assert "serving_default image: float[?,16,16,3] output_0: float[?,3]" in text_of(view)
    assert text_of(view.flatten()).startswith(f"Flat view of 'net' at revision 2: {len(view.flatten())} nodes")
    assert "Conv2D" in text_of(view.flatten()) and "_Arg" in text_of(view.functions["@serving_default"])
    assert "head/kernel float [6,3] 18 72 True" in text_of(view.variables)
    assert shown(graph.diff(1)).find("pre/span").text.startswith("~ variable head/")
    assert text_of(graph.diff(2)) == "Diff: none"


def test_what_is_shown_is_bounded(load, store):
    names = [f"n{number}" for number in range(300)]
    graph = load(*floats(*(f"{name} Placeholder" for name in names)), "all NoOp " + " ".join(f"^{n}" for n in names))
    everything = store.create("empty").diff(None, graph)
    wide = store.sql(f"SELECT {', '.join(['name'] * 40)}, ? FROM v_nodes", ["x" * 10**6])
    long = store.sql("SELECT ?, ?", ["x" * 10**6, b"x" * 10**6])
    assert "10 of 301 nodes" in text_of(graph.view()) and "(281 more nodes)" in text_of(everything)
    assert "20 of 301 rows, 30 of 41 columns" in text_of(wide)
    assert text_of(long).count("…") == 2 and len(text_of(long)) < 500
    commit(graph, ("remove", "all"))
    assert re.search(r"\(29\d more fields\)", text_of(graph.diff(1)))


def test_a_large_view_is_shown_without_reading_it_whole(load, monkeypatch):
    view = load(*(f"n{number}" for number in range(50))).view()
    monkeypatch.setattr("gstore.api.view_display.NODES_QUICK_TO_READ", 20)
    monkeypatch.delattr(type(view._body), "columns")
    assert "10 of 50 nodes" in text_of(view)


def test_a_search_that_misses_the_functions_gives_the_hint_of_the_command(memory, invoke):
    view = memory.load("net", MONDAY).view()
    with pytest.warns(gstore.GraphWarning, match="pass all_functions=True, or search view.flatten") as caught:
        assert view.find(op="MatMul") == []
    [warning] = caught
    assert warning.filename == __file__ and warning.message.fault.kind == "matches_in_functions"
    invoke(f"load {MONDAY} --as net")
    assert warning.message.fault.message[1:] in invoke("find net --op MatMul").stderr


def test_no_other_search_warns(memory):
    view = memory.load("net", model([call("c x", "relu_7")], RELU)).view()
    with warnings.catch_warnings(action="error"):
        assert view.find(op="Tanh") == view.find(op="_Arg") == view.find(op="Relu", limit=0) == []
        assert view.functions["relu_7"].find(op="Placeholder") == []
        assert view.find("*") and view.find(op="Relu", all_functions=True) and view.flatten().find(op="Relu")
