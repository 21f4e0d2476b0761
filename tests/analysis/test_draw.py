"""Drawings of neighbourhoods, folded graphs and diffs."""

from xml.etree import ElementTree

import pytest
from graphs import commit_unchecked, loop, refused

import gstore

SVG = "{http://www.w3.org/2000/svg}"


def texts(drawing):
    return [element.text for element in ElementTree.fromstring(drawing.svg()).iter(f"{SVG}text")]


def test_a_neighbourhood_has_dashed_controls_ports_and_boxed_loops(quick):
    drawing = quick("far", "x NoOp ^far", *loop("l", "x")).view().draw("l/merge", hops=3)
    assert {"l/merge", "LoopCond", "loop l", "far"} <= set(texts(drawing))
    assert "style=dashed" in str(drawing) and ':1"' in drawing.dot
    assert drawing.png().startswith(b"\x89PNG") and drawing._repr_svg_() == drawing.svg()


@pytest.mark.parametrize("name", ['"];evil[label="', "<b>&amp;</b>", "back\\N\\", "<script>", "tooltip="])
def test_names_stay_text(quick, name):
    drawing = quick(f"{name} Op").view().draw()
    assert name in texts(drawing)
    assert repr(drawing) == "<Drawing of 1 boxes>"


def test_a_hub_is_cut_short_and_a_large_graph_is_folded_or_refused(quick):
    view = quick("hub", *(f"layer_{i}/{name} Neg hub" for i in range(400) for name in "ab")).view()
    assert "790 more consumers" in texts(view.draw("hub"))
    assert {"layer_*", "800 nodes"} <= set(texts(view.draw()))
    assert set(texts(view.draw(scope="layer_7"))) == {"a", "b", "Neg"}
    with refused("limit", "401 boxes", "leave out depth=", "one scope with scope=") as caught:
        view.draw(depth=1)
    assert "leave out --depth" in caught.value.text(for_command=True)


def test_a_wide_neighbourhood_is_refused_with_advice_that_works(quick):
    tree = [f"n{i} Neg n{(i - 1) // 8}" for i in range(1, 600)]
    view = quick("n0", *tree).view()
    with refused("limit", "lower hops=") as caught:
        view.draw("n0", hops=3)
    assert "lower --hops" in caught.value.text(for_command=True)
    assert "n72" in texts(view.draw("n0", hops=2))


def test_a_diff_is_drawn_in_colour(quick, tmp_path):
    graph = quick("x", "a Neg x", "y Neg a")
    commit_unchecked(graph, ("add_node", "b", "Exp", ["x"]), ("set_fanin", "y", 0, "b"), ("remove", "a"))
    drawing = graph.diff(1).draw()
    assert {"Exp (added)", "Neg (removed)", "Neg (changed)", "x"} <= set(texts(drawing))
    drawing.save(tmp_path / "diff.dot")
    assert (tmp_path / "diff.dot").read_text() == drawing.dot
    with pytest.raises(gstore.FormatError):
        drawing.save(tmp_path / "diff.jpeg")
