"""The explorer's history, diffs and links between revisions."""

import numpy as np
import pytest
from explorer import visitor
from graphs import ROOT, commit, floats, graph_def

import gstore


@pytest.fixture
def merged(store):
    """Return a visitor to a model into which ada's and bob's work was merged, on each engine."""
    net = store.load("net", ROOT / "examples/monday", author="nightly", metadata={"accuracy": 0.5})
    branch = net.fork("branch")
    with branch.mutate("Smooth", author="ada") as m:
        m.rewrite("Relu(x)", "Elu(x)")
    with branch.mutate("Drop the activation", author="bob") as m:
        m.function("@serving_default").bypass("flowers/embed/Tanh")
    net.merge(branch, message="Take it", author="lead")
    return visitor(store)


def test_the_filters_find_merged_work_and_the_pages_link_to_it(merged, store):
    def found(query):
        return [row.split("UTC ")[1].partition(" Open")[0] for row in merged(f"/log?g=net&{query}").rows]

    by_ada, by_bob, load = "ada Smooth from branch@2", "bob Drop the activation from branch@3", found("")[-1]
    assert found("author=ada") == found("author=ADA ") == [by_ada]
    in_the_diff = merged("/revision?g=net").part('<ul class="changes(.*)').links
    assert {"flowers/relu/Relu", "flowers/embed/Tanh"} < in_the_diff.keys()
    assert found("node=flowers/relu/Relu") == found("node=flowers/relu/Relu%20") == [by_ada, load]
    assert found("node=flowers/embed/Tanh") == [by_bob, load]  # which was removed
    assert found("variable=head/bias%20") == [load] == ["nightly Load monday accuracy 0.5"]
    assert "There is no node 'nowhere'" in merged("/log?g=net&node=nowhere").text
    assert "accuracy by revision" in merged("/log?g=net").html

    time = " ".join(merged("/log?g=net").rows[0].split()[1:4])
    assert time.endswith("UTC") and found(f"since={time}&until={time}")[0] == "lead Take it with branch@3"

    merge = merged("/revision?g=net")
    assert "Work by bob: Drop the activation in branch@3 ada: Smooth in branch@2" in merge.text
    assert "Asked for Merge branch@3." in merge.text
    assert "Rewrite Relu(x) as Elu(x)." in merged(merge.url, "branch@2").text
    assert "By bob" in merged("/log?g=net", "branch@3").text
    for page in ("/", "/graph?g=branch", "/revision?g=branch&rev=1"):
        assert "By nightly" in merged(page, "net@1").text

    store.drop("branch")
    commit(store.load("branch", graph_def("x")), ("rename", "x", "y"))
    for page in (merged(merge.url), merged("/log?g=net&author=ada")):
        assert "branch@2" in page.text and "branch@2" not in page.links


def test_a_permanent_link_never_shows_another_model(store):
    visit = visitor(store)
    commit(store.load("g", graph_def("x")), ("rename", "x", "first"))
    permanent = visit("/graph?g=g").links["Permanent link"]
    addresses = [permanent, visit("/graph?g=g&rev=2").url, visit(permanent).links["Download"]]
    addresses.append(visit("/compare?old=g@1&new=g%20").url)
    store.rename("g", "renamed")
    assert "first" in visit(permanent).text
    store.drop("renamed")
    commit(store.load("g", graph_def("x")), ("rename", "x", "second"))
    for address in addresses:
        assert "no longer has the revision that was g@" in visit(address, status=404).text
    assert "second" in visit("/graph?g=g&rev=2").text


def test_going_to_the_latest_keeps_the_node(visit):
    node = "node=flowers/head/MatMul"
    flat = visit(f"/node?g=flowers&rev=1&{node}&beside=outline&layer=flowers/head", "Go to the latest")
    assert node in flat.url and "layer=flowers/head" in flat.url and "revision 2 of 2" in flat.text

    old = visit(f"/node?g=flowers&rev=1&{node}", "__inference___call___210")
    new = visit(old.url, "Go to the latest")
    assert node in new.url and "function:__inference___call__" in new.url and "___210" not in new.url
    assert "name=head/bias" in visit("/variable?g=flowers&rev=1&name=head/bias", "Go to the latest").url


def test_going_to_the_latest_tells_what_became_of_a_node_that_is_gone(memory):
    commit(memory.load("g", graph_def("a/x", "a/y")), ("rename_scope", "a", "b"), message="Tidy")
    visit = visitor(memory)
    assert "Tidy" in visit("/node?g=g&rev=1&node=a/x", "Go to the latest").rows[0]
    assert "b/x" in visit("/graph?g=g&rev=1&body=main&scope=a", "Go to the latest").text


def test_a_diff_has_the_commands_headings_and_order_and_its_boxes_lead_to_pages(visit, path):
    with gstore.open(path) as store:
        printed = str(store["serving"].diff(store["flowers"].view(1)).significant).splitlines()
    words = [line[2:].partition(":")[0].partition("  (")[0] for line in printed if not line.startswith(" ")]
    page = visit("/compare?old=flowers@1&new=serving")
    text = page.part('<div class="columns(.*?)<div class="figure"').text.lower()
    places = [text.index(each.lower()) for each in words]
    assert len(words) == 5 and places == sorted(places)
    for comparison in (page, visit("/compare?old=hub&new=flowers"), visit("/compare?old=loop&new=empty")):
        boxes = list(comparison.part("<svg(.*)</svg>").links.values())
        assert len(boxes) > 5
        for address in boxes[:8]:
            visit(address)


def test_a_long_diff_comes_a_page_at_a_time(memory):
    graph = memory.load("g", graph_def(*floats("x Placeholder", *(f"n{i} Neg x" for i in range(150)))))
    commit(graph, *(("set_op", f"n{i}", "Abs") for i in range(150)))
    visit = visitor(memory)
    pages = visit("/revision?g=g"), visit("/revision?g=g&page=2")
    names = [name for page in pages for name in page.part('<ul class="changes(.*?)</ul>').links]
    assert sorted(names) == sorted(f"n{i}" for i in range(150))


def test_edits_are_sentences(memory):
    graph = memory.load("g", ROOT / "examples/monday")
    with graph.mutate() as m:
        m.function("@serve").set_attr("flowers/conv/convolution", "padding", "SAME")
        m.set_variable("head/bias", np.array([1, 2, 3], np.float32))
    edits = visitor(memory)("/revision?g=g").part('<dd class="edits">(.*?)<dt>').text
    assert edits.startswith("Set the attribute padding of flowers/conv/convolution to SAME (function: __inference")
    assert edits.endswith("Set the variable head/bias to float[3] [1.0, 2.0, 3.0].")


def test_an_expired_revision_says_what_is_gone_and_shows_the_rest(memory):
    graph = memory.load("net", ROOT / "examples/monday", metadata={"accuracy": 0.91, "<b>": "<i>"})
    graph.update(ROOT / "examples/tuesday")
    graph.expire(keep_last=1, author="ada")
    visit = visitor(memory)
    log = visit("/log?g=net")
    assert "expired" in log.rows[1] and "accuracy 0.91" in log.rows[1] and "<b>" not in log.html
    shown = {
        "graph?": "not checked, since its weights have expired",
        "node?node=flowers/head/MatMul&": "18 parameters head/kernel",
        "layers?": "flowers/conv Conv2D",
        "variables?": "head/kernel",
        "variable?name=head/kernel&": "Its values cannot be read",
        "findings?": "Not checked",
        "search?q=kernel&": "head/kernel",
        "revision?": "<b> <i>",
    }
    for address, text in shown.items():
        page = visit(f"/{address}g=net&rev=1")
        assert (
            "ada freed its weights" in page.text and "values of its variables and large constants are gone" in page.text
        )
        assert text in page.text and "Download" not in page.links
    assert "head/kernel" in visit("/revision?g=net&rev=2").text
