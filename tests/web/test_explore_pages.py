"""What the explorer's search, panel and tables say."""

import io
import re
import zipfile

import numpy as np
import pytest
from explorer import visitor
from graphs import ROOT, floats, graph_def
from loaders import assert_same, run_folder
from variable_models import first_generation

import gstore
from gstore.web.app import create_app


def hits(page):
    """Return the rows of each group of a search, by its title."""
    titles = re.findall(r'<section aria-label="([^"]*)">', page.html)
    return {title: page.part(f'<section aria-label="{title}">(.*?)</section>').rows for title in titles}


@pytest.mark.parametrize(
    ("text", "group", "first"),
    [
        ("conv2d", "Ops", "flowers/conv/convolution Conv2D"),
        ("head/soft", "Nodes", "flowers/head/Softmax Softmax"),
        ("flowers/embed/Tanh:0 ", "Nodes", "flowers/embed/Tanh Tanh"),
        ("Tanh(BiasAdd(x, _))", "Pattern", "flowers/embed/Tanh Tanh"),
        ("moving_mean", "Variables", "norm/moving_mean float[8]"),
        ("output_0", "Signature keys", "output_0 output signature serving_default"),
        ("SaveV2", "Ops", "SaveV2 SaveV2 function __inference__traced_save_"),
        ("saver_filename", "Nodes", "saver_filename Placeholder main graph"),
    ],
)
def test_one_search_finds_each_kind_of_thing(visit, text, group, first):
    page = visit(f"/search?g=flowers&q={text}")
    assert hits(page)[group][0].startswith(first)
    name = first.split()[0]
    opened = visit(page.part(f'<section aria-label="{group}">(.*)').links[name])
    assert opened.text.startswith("flowers/head/Softmax" if name == "output_0" else name)


def test_a_star_at_the_end_finds_what_the_text_alone_finds(visit):
    plain, starred = (hits(visit(f"/search?g=flowers&q={text}")) for text in ("Soft", "Soft*"))
    assert plain == starred == dict.fromkeys(["Ops", "Nodes"], ["flowers/head/Softmax Softmax"])  # noqa: RUF024


def test_a_pattern_without_a_match_says_why(visit):
    assert (
        "Nothing matches the nearest miss is at 'flowers/embed/Tanh'" in visit("/search?g=flowers&q=Tanh(Relu(x))").text
    )


def test_the_last_function_does_not_stick_to_the_tabs(visit):
    saver = visit("/graph?g=flowers&body=function:__inference__traced_save")
    assert not any("function" in saver.links[tab] for tab in ("Picture", "Layers", "Variables", "Search", "History"))
    assert "flowers/head/MatMul MatMul" in visit(saver.url, "Variables", "head/kernel").rows
    in_an_old_address = "g=flowers&body=function:__inference__traced_save"
    assert hits(visit(f"/search?{in_an_old_address}&q=Tanh(x)"))["Pattern"] == ["flowers/embed/Tanh Tanh"]
    assert "flowers/head/MatMul MatMul" in visit(f"/variable?{in_an_old_address}&name=head/kernel").rows
    assert "signature:serve" in visit("/graph?g=flowers&body=signature:serve").links["Layers"]


def test_a_nan_is_marked_among_the_variables_and_is_a_finding(visit):
    worst, *others = visit("/variables?g=broken", "NaNs in 1 variable").rows
    assert worst.startswith("head/bias") and "1 NaN" in worst and "NaN" not in " ".join(others)
    assert "1 of the 3 values of the variable 'head/bias' are NaN" in visit("/findings?g=broken").text


def test_variables_sort_by_any_column_across_pages(memory, tmp_path):
    arrays = {f"w{i}": np.full(i * 7 % 120 + 1, -i, np.float32) for i in range(120)}
    arrays["w3"][0] = np.inf
    memory.load("g", first_generation(tmp_path / "model", **arrays))
    visit = visitor(memory)

    def names(*links):
        pages = visit("/variables?g=g", *links), visit("/variables?g=g", *links, "Next")
        return [row.split()[0] for page in pages for row in page.rows]

    by_size = sorted(arrays, key=lambda name: -arrays[name].size)
    assert names() == names("Name") == names("Greatest") == names("Least", "Least")[::-1] == list(arrays)
    assert names("Values") == names("Size") == names("Shape")[::-1] == by_size
    assert names("Not finite")[0] == "w3"
    assert sorted(names("Type")) == sorted(names("Trainable")) == sorted(arrays)


def test_layers_sort_by_any_column_across_pages(visit):
    def names(*links, graph="flowers"):
        return [row.split()[0].removeprefix("flowers/") for row in visit(f"/layers?g={graph}", *links).rows]

    assert names("Parameters")[:4] == ["conv", "embed", "norm", "head"]
    assert names("Multiply-adds")[:3] == ["conv", "embed", "head"]
    assert names("Ops")[0] == "conv" and names("Output")[0] == "head"
    assert names("Layer", "Show them in running order")[1:] == ["conv", "norm", "relu", "pool", "embed", "head"]
    assert names("Layer", "Next", graph="hub") == [f"n{i}" for i in range(100, 200)]


def test_the_panel_leads_with_inputs_and_weights_and_ends_with_internal_attributes(visit):
    panel = visit("/node?g=flowers&node=flowers/conv/convolution").part("<aside(.*)")
    headings = re.findall(r"<h2>([A-Za-z ]*[a-z])", panel.html)
    assert headings[:3] == ["Inputs", "Weights and constants", "Attributes"] and headings[-1] == "Internal attributes"
    assert "input float[?,16,16,3] serving_default_image filter float[3,3,3,8]" in panel.text
    assert "float[3,3,3,8] 216 parameters conv/kernel Attributes padding VALID" in panel.text
    assert "Internal attributes T float _output_shapes" in panel.text
    assert "216 values" in visit(panel.links["conv/kernel"]).text


def test_the_breadcrumbs_of_a_control_result_lead_to_pictures(visit):
    page = visit("/node?g=flowers&body=function:@serve&node=return:^flowers/head/Cast/ReadVariableOp")
    crumbs = page.part('<nav class="crumbs"(.*?)</nav>').links
    assert len(crumbs) == 5
    assert all("ReadVariableOp" in visit(url).part("<svg(.*)").text for url in crumbs.values() if "scope" in url)


def test_a_groups_breadcrumb_has_the_names_that_its_box_had(memory):
    memory.load("g", graph_def(*floats("x Placeholder", *(f"block_{i}/{n} Neg x" for i in range(90) for n in "ab"))))
    visit = visitor(memory)
    [(box, url)] = [link for link in visit("/graph?g=g&body=main").links.items() if " to block_17 " in link[0]]
    last_crumb = visit(url).part('aria-current="location">(.*?)</a>').text
    assert last_crumb == "block_0 to block_17" and box.startswith(last_crumb)


def test_tensorflow_loads_a_download_from_each_engine(tf, store, tmp_path):
    store.load("花/模型", ROOT / "examples/monday")
    address = visitor(store)("/graph?g=花/模型").links["Download"]
    with create_app(store, lambda host: True).test_client().get(address) as response:
        zipfile.ZipFile(io.BytesIO(response.data)).extractall(tmp_path / "unpacked")
        assert "UTF-8''%E8%8A%B1_%E6%A8%A1%E5%9E%8B-1.zip" in response.headers["Content-Disposition"]
    [model] = tmp_path.glob("unpacked/**/saved_model.pb")
    feeds = {"image": np.ones((1, 16, 16, 3), np.float32)}
    assert_same(run_folder(model.parent, feeds), run_folder(ROOT / "examples/monday", feeds))


def test_a_meta_graph_is_downloaded_with_its_checkpoint(memory, tmp_path):
    model = first_generation(tmp_path / "model", w=np.arange(3, dtype=np.float32))
    memory.load("saved", model).view().export(tmp_path / "net.meta", format="metagraph")
    memory.load("net", tmp_path / "net.meta", checkpoint=model / "variables/variables")
    with create_app(memory, lambda host: True).test_client().get("/download?g=net") as response:
        assert memory.load("again", response.data).view().variables["w"].numpy().tolist() == [0, 1, 2]


def test_many_weights_are_read_only_when_asked_for(memory, tmp_path, monkeypatch):
    monkeypatch.setattr("gstore.web.subject._BYTES_QUICK_TO_READ", 4)
    memory.load("g", first_generation(tmp_path / "model", w=np.array([1, np.nan], np.float32)))
    visit = visitor(memory)
    assert "are NaN" in visit("/graph?g=g", "not checked yet").text
    assert "1 error" in visit("/graph?g=g").text
    assert "1 NaN" not in visit("/variables?g=g").text
    assert "1 NaN" in visit("/variables?g=g", "Read them all, for their ranges and NaNs").text
    assert "1 NaN" in visit("/variables?g=g").text


def test_a_long_search_in_a_large_graph_stops_and_offers_to_go_on(memory, monkeypatch):
    monkeypatch.setattr("gstore.web.subject.NODES_QUICK_TO_READ", 10)
    monkeypatch.setattr("gstore.web.pages.search._STEPS_QUICK_TO_MATCH", 100)
    sums = [f"n{i} AddV2 x y" for i in range(100)]
    memory.load("g", graph_def(*floats("x Placeholder", "y Placeholder", *sums, "twice AddV2 x x")))
    visit = visitor(memory)
    stopped = visit("/search?g=g&q=AddV2(a, a)")
    assert "stopped after 100 steps" in stopped.text and "Nothing matches" not in stopped.text
    assert hits(visit(stopped.links["Go on anyway"])) == {"Pattern": ["twice AddV2"]}
    assert len(hits(visit("/search?g=g&q=AddV2(a, b)"))["Pattern"]) == 25


def test_alternatives_without_brackets_are_taken_for_a_pattern(visit):
    assert "for the op write Relu(*_)" in visit("/search?g=flowers&q=Relu|Tanh").text


def test_nodes_are_shown_while_the_weights_are_out_of_reach(tmp_path):
    with gstore.open(tmp_path / "s.db", weights=tmp_path / "weights") as store:
        graph = store.load("g", first_generation(tmp_path / "model", w=np.arange(5000, dtype=np.float32)))
        with graph.mutate() as m:
            m.set_variable("w", np.ones(5000, np.float32))
    (tmp_path / "weights").rename(tmp_path / "away")
    with gstore.open(tmp_path / "s.db", readonly=True) as store:
        visit = visitor(store)
        why = "keeps its weights in"
        assert why in visit("/graph?g=g", "not checked, since its weights cannot be read", status=503).text
        assert "Last set by" in visit("/node?g=g&body=main&node=w").text
        assert why in visit("/variables?g=g").text and why in visit("/variables?g=g", "w").text
        assert why in visit("/download?g=g", status=503).text
        assert "Set the variable w" in visit("/revision?g=g").text and why in visit("/revision?g=g").text

        (tmp_path / "away").rename(tmp_path / "weights")
        assert "No findings" in visit("/findings?g=g").text
        assert "none" in visit("/graph?g=g").links and why not in visit("/variables?g=g").text
