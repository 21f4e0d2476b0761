"""Each view of the explorer in Chromium. Any console error, dialog or request to another host fails a test."""

import os
import shutil
import webbrowser
from pathlib import Path
from queue import Queue
from urllib.parse import parse_qs, urlsplit

import pytest
from explorer import GRAPH, MARKUP, NODE, SCOPE
from graphs import commit

import gstore
from gstore.web.browser import opened_at

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])


@pytest.fixture
def page(browser, server, url):
    page = browser.new_page()
    trouble = []
    page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(url) or trouble.append(request.url))
    page.goto(server.printed_url)
    yield page
    page.close()
    assert trouble == []


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name, exact=True).first.click()


def click_box(page, text):
    page.wait_for_selector(".picture.movable")
    page.locator(".picture").press("0")
    page.locator(".picture a", has_text=text).first.click()


def asked(page, key):
    return parse_qs(urlsplit(page.url).query)[key][0]


def test_the_opening_page_lets_the_browser_in_and_leaves_no_token_in_sight(browser, server, monkeypatch):
    addresses = Queue()
    monkeypatch.setattr(webbrowser, "open", addresses.put)
    with opened_at(server.printed_url), browser.new_page() as page:
        page.goto(addresses.get(timeout=60), wait_until="commit")
        page.wait_for_url(server.url)
        expect(page.get_by_role("row", name="serving")).to_be_visible()
        assert page.evaluate("document.cookie") == ""


def test_clicks_lead_from_a_layer_to_a_node_and_back(page):
    expect(page.get_by_role("row", name="serving")).to_contain_text("a fork of flowers@2")
    follow(page, "serving")
    expect(page.locator(".panel")).to_contain_text("float[?,16,16,3]")
    expect(page.locator(".picture")).to_contain_text("[?,14,14,8]")
    click_box(page, "norm")
    follow(page, "All layers")
    expect(page.locator(".picture")).to_contain_text("kernel: float[3,3,3,8]")
    click_box(page, "Conv2D")
    expect(page.locator(".node.selected")).to_contain_text("conv")
    expect(page.locator(".panel")).to_contain_text("float[?,14,14,8]")
    page.reload()
    follow(page, "Show its neighbourhood")
    expect(page.locator(".picture")).to_contain_text("ReadVariableOp")
    page.go_back()
    follow(page, "All layers")
    click_box(page, "Elu")
    expect(page.locator(".blame")).to_contain_text("ada: Smooth")


def test_the_main_graph_leads_into_its_functions(page):
    follow(page, "flowers")
    page.get_by_label("What to look at").select_option("main")
    page.get_by_role("button", name="Show").click()
    click_box(page, "StatefulPartitionedCall")
    page.locator(".panel a", has_text="__inference_").click()
    expect(page.locator(".picture")).to_contain_text("_Arg")
    assert asked(page, "body").startswith("function:__inference_")


def test_a_picture_moves_by_mouse_and_keyboard(page):
    follow(page, "flowers")
    picture = page.locator(".picture.movable")

    def shown():
        return [round(float(each)) for each in picture.locator("svg").get_attribute("viewBox").split()]

    expect(picture).to_be_visible()
    page.keyboard.press("0")  # with no click first
    *_, width, _ = fitted = shown()
    for _ in range(4):
        page.keyboard.press("+")
    _, top, zoomed_width, _ = shown()
    page.keyboard.press("ArrowUp")
    assert shown()[1] < top and zoomed_width < width

    _, top, _, _ = shown()
    picture.locator("a", has_text="relu").hover()
    page.mouse.down()
    page.mouse.move(400, 170, steps=3)
    page.mouse.up()
    assert shown()[1] > top and urlsplit(page.url).query == "g=flowers"
    page.get_by_role("button", name="Fit").click()
    assert shown() == fitted
    picture.locator("a", has_text="norm").press("Enter")
    expect(page.locator(".crumbs a")).to_have_text(["All layers", "norm"])


def test_search_answers_while_typing(page):
    follow(page, "flowers")
    page.wait_for_selector(".picture.movable")
    page.keyboard.press("/")
    page.wait_for_url("**/search?*")
    page.get_by_role("searchbox").press_sequentially("matm")
    expect(page.get_by_role("region", name="Nodes").get_by_role("row")).to_have_count(2)
    page.get_by_role("searchbox").fill("Tanh(")
    expect(page.locator("#results")).to_contain_text("Nothing matches")
    page.get_by_role("searchbox").fill("Tanh(x)")
    expect(page.locator("#results")).to_contain_text("flowers/embed/Tanh")
    page.reload()
    follow(page, "flowers/embed/Tanh")
    expect(page.locator(".panel")).to_contain_text("float[?,6]")


def test_the_tabs_show_layers_variables_and_findings(page):
    follow(page, "flowers", "Layers")
    expect(page.get_by_role("row", name="flowers/conv")).to_contain_text("216")
    follow(page, "Findings")
    expect(page.locator("main")).to_contain_text("No findings")
    follow(page, "Variables", "Values")
    expect(page.locator("tbody tr").first).to_contain_text("conv/kernel")
    follow(page, "head/kernel")
    expect(page.locator(".histogram rect")).to_have_count(40)
    expect(page.locator("main")).to_contain_text("flowers/head/MatMul")
    expect(page.locator("main")).to_contain_text("Retrain")


def test_the_history_can_be_filtered_and_two_revisions_compared(page):
    follow(page, "flowers", "History")
    page.get_by_label("Message").fill("retr")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    follow(page, "Retrain")
    expect(page.locator(".changes li")).to_have_count(2)
    follow(page, "gstore", "Compare two")
    page.get_by_label("Old").fill("flowers@tuesday")
    page.get_by_label("New").fill("serving")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".changes ins")).to_have_text("Elu")
    expect(page.locator(".picture .node.changed")).to_have_count(1)
    expect(page.locator(".picture")).to_contain_text("unchanged")
    assert (asked(page, "old"), asked(page, "new")) == ("flowers@2", "serving@2")


def test_markup_stays_text_in_every_view(page):
    def stays_text(text=MARKUP):
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img, main script").count() == 0

    stays_text(GRAPH)
    follow(page, GRAPH)
    click_box(page, "onerror")
    assert asked(page, "layer") == SCOPE
    click_box(page, MARKUP)
    stays_text(f"_{MARKUP}")
    assert asked(page, "node") == NODE
    follow(page, "Show its neighbourhood", f"{SCOPE}/second", NODE)
    expect(page.locator(".subject .name")).to_have_text(NODE)
    follow(page, "This node's history")
    stays_text()
    follow(page, "2", "All, as stored")
    stays_text()
    assert "\u202e" not in page.content()
    for tab in ("Layers", "Findings"):
        follow(page, tab)
        stays_text(SCOPE if tab == "Layers" else "onerror")
    follow(page, "Search")
    page.get_by_role("searchbox").fill(MARKUP)
    stays_text(NODE)
    assert asked(page, "g") == GRAPH


def test_a_picture_and_a_model_can_be_downloaded(page):
    follow(page, "flowers")
    with page.expect_download() as picture:
        follow(page, "SVG")
    assert "[?,14,14,8]" in Path(picture.value.path()).read_text()
    with page.expect_download() as model:
        follow(page, "gstore", "花 नमूना", "Download")
    assert model.value.suggested_filename == "花 नमूना-1.pb"


def test_a_reload_shows_new_commits_and_a_permanent_link_does_not(page, path):
    with gstore.open(path) as store:
        graph = store.load("moving", b'node { name: "before" op: "NoOp" }')
        page.reload()
        follow(page, "moving")
        latest = page.url
        follow(page, "Permanent link")
        commit(graph, ("rename", "before", "after"))
    page.reload()
    expect(page.locator(".picture")).to_contain_text("before")
    page.goto(latest)
    expect(page.locator(".picture")).to_contain_text("after")


def test_a_narrow_dark_window_holds_every_page(page, url):
    page.set_viewport_size({"width": 380, "height": 700})
    page.emulate_media(color_scheme="dark")
    for view in ("", "graph", "layers", "variables", "variable", "search", "log", "revision"):
        page.goto(f"{url}{view}?g=flowers&name=head/kernel&q=a")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, view
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 28)")


def view_box(page):
    return page.locator(".picture.movable svg").get_attribute("viewBox")


def box(page, text):
    return page.locator(".picture .node", has_text=text).first


def test_a_layer_opens_at_a_readable_size(page, url):
    page.set_viewport_size({"width": 900, "height": 420})
    page.goto(f"{url}graph?g=flowers&layer=flowers/norm")
    page.wait_for_selector(".picture.movable")
    pixels = "text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a"
    assert page.locator(".node text").first.evaluate(pixels) >= 11.9
    assert page.locator(".picture .graph").bounding_box()["height"] > 420


def test_a_click_shows_a_panel_without_redrawing_and_back_keeps_the_place(page, url):
    page.goto(f"{url}graph?g=flowers")
    page.wait_for_selector(".picture.movable")
    page.keyboard.type("0++")
    place = view_box(page)
    page.locator(".picture svg").evaluate("svg => svg.dataset.drawn = 'once'")
    subject = page.locator(".subject")

    box(page, "relu").click()  # a layer of one op
    expect(subject).to_contain_text("flowers/relu/Relu")
    page.locator("#consumers a").click()
    expect(page.locator(".node.selected")).to_contain_text("pool")
    assert asked(page, "node") == "flowers/pool/Mean"
    assert "pool" in page.get_by_role("link", name="Permanent link").get_attribute("href")
    page.go_back()
    expect(subject).to_contain_text("flowers/relu/Relu")
    expect(page.locator(".node.selected")).to_contain_text("relu")
    assert (view_box(page), page.locator(".picture svg").get_attribute("data-drawn")) == (place, "once")

    follow(page, "Variables")
    page.wait_for_url("**/variables?*")
    page.go_back()
    expect(subject).to_contain_text("flowers/relu/Relu")
    assert view_box(page) == place
    page.go_back()
    expect(page.locator(".panel")).to_contain_text("Signature serving_default")
    expect(page.locator(".node.selected")).to_have_count(0)
    assert view_box(page) == place


def test_inputs_and_outputs_are_boxes_that_open_their_panels(page, url):
    page.goto(f"{url}graph?g=flowers")
    click_box(page, "float[?,16,16,3]")
    expect(page.locator(".subject")).to_contain_text("Placeholder")
    expect(page.locator(".node.output text")).to_have_text(["output_0", "float[?,3]"])
    click_box(page, "output_0")
    expect(page.locator(".subject")).to_contain_text("flowers/head/Softmax")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_each_kind_of_op_has_its_own_colour_and_the_legend_shows_it(page, url, theme):
    page.emulate_media(color_scheme=theme)
    page.goto(f"{url}graph?g=flowers")
    expect(page.locator(".legend li")).to_have_text(["linear", "activation", "normalization", "pooling, reduction"])
    in_legend = page.locator(".legend li").evaluate_all(
        "items => items.map(item => getComputedStyle(item, '::before').backgroundColor)"
    )
    shapes = [box(page, layer).locator("path, polygon").first for layer in ("conv", "relu", "norm", "pool")]
    assert [shape.evaluate("shape => getComputedStyle(shape).fill") for shape in shapes] == in_legend
    assert len(set(in_legend)) == 4


def test_findings_inside_functions_are_marked_on_their_nodes(page, url):
    page.goto(f"{url}graph?g=broken")
    expect(page.locator(".node.error text:first-of-type")).to_have_text(["embed", "head"])
    click_box(page, "head")
    expect(page.locator(".node.error text")).to_have_text(["BiasAdd", "bias: float[3]", "1 error"])
    click_box(page, "BiasAdd")
    expect(page.locator(".panel .finding")).to_contain_text("'head/bias' are NaN")

    follow(page, "Findings", "flowers/embed/MatMul")
    expect(page.locator(".node.error.selected")).to_contain_text("flowers/embed/MatMul")
    expect(page.locator(".panel .finding")).to_contain_text("In function '__inference_")
    page.goto(f"{url}graph?g=broken&body=main")
    expect(page.locator(".node.error", has_text="StatefulPartitionedCall").first).to_be_attached()


def test_the_picture_cannot_be_lost(page, url):
    page.goto(f"{url}graph?g=flowers")
    page.locator(".picture.movable").hover()
    for right, down, last in [(9000, 9000, "output_0"), (-9000, -9000, "image")]:
        page.mouse.wheel(right, down)
        expect(box(page, last)).to_be_in_viewport()

    page.set_viewport_size({"width": 1000, "height": 340})
    page.goto(f"{url}graph?g=hub&body=main&part=1-50")  # one input above a very wide row
    page.wait_for_selector(".picture.movable")
    page.keyboard.type("+" * 8)
    page.locator(".picture").hover()
    page.mouse.wheel(-90000, -9000)
    page.get_by_role("button", name="Go to the nearest node").click()
    in_sight = page.locator(".picture .node").evaluate_all(
        """boxes => boxes.filter(box => {
            const {left, top, width, height} = box.getBoundingClientRect();
            return box.contains(document.elementFromPoint(left + width / 2, top + height / 2));
        }).length"""
    )
    assert in_sight > 0


def test_a_hubs_consumers_are_sorted_and_filtered_while_typing(page, url):
    page.goto(f"{url}node?g=hub&node=x")
    consumers = page.locator("#consumers li a")
    expect(consumers).to_have_text([f"n{i}" for i in range(25)])
    follow(page, "Next")
    expect(consumers.first).to_have_text("n25")
    page.get_by_label("Filter the consumers").fill("N149")
    expect(consumers).to_have_text(["n149", *(f"n149{i}" for i in range(10))])
    page.reload()
    expect(consumers).to_have_count(11)


def test_a_loop_reads_from_enter_to_exit(page, url):
    page.goto(f"{url}graph?g=loop&body=main")
    page.wait_for_selector(".picture.movable")
    names = ["enter", "merge", "cond", "switch", "body", "next", "exit"]
    tops = [box(page, f"while/{name}").bounding_box()["y"] for name in names]
    assert tops == sorted(set(tops))
    expect(page.locator(".cluster")).to_have_text("loop while")


def test_next_change_goes_through_a_diffs_boxes_which_are_links(page, url):
    page.goto(f"{url}compare?old=flowers@1&new=serving")
    expect(page.locator("h2.section")).to_have_text(["Layer flowers/relu", "New values"])
    expect(page.locator(".picture .node a:not([href])")).to_have_count(0)
    page.get_by_role("button", name="Next change").click()
    seen = []
    for _ in range(3):
        expect(page.locator(".node.selected")).to_be_in_viewport()
        seen.append(page.locator(".node.selected text").first.text_content())
        if seen[-1] == "relu/Relu":
            expect(page.locator(".changes li.selected")).to_contain_text("Elu")
        page.keyboard.press("n")
    assert sorted(seen) == ["head/bias", "head/kernel", "relu/Relu"]
    click_box(page, "relu/Relu")
    expect(page.locator(".subject strong")).to_have_text("Elu")


def test_the_history_plots_any_numeric_key(page, url):
    page.goto(f"{url}log?g=flowers")
    expect(page.get_by_label("What to plot").get_by_role("link")).to_have_text(["accuracy", "loss"])
    for key, rises in [("accuracy", True), ("loss", False)]:
        follow(page, key)
        first, second = (
            each.bounding_box() for each in page.get_by_label(f"{key} by revision").locator("circle").all()
        )
        assert first["x"] < second["x"] and (second["y"] < first["y"]) == rises
    page.locator(".plot circle").last.click()
    expect(page.locator("main")).to_contain_text("data march")


def test_the_history_and_the_graphs_are_readable_on_a_phone(page, url):
    page.set_viewport_size({"width": 360, "height": 700})
    for view, message in [("", "Smooth"), ("log?g=serving", "Smooth")]:
        page.goto(url + view)
        assert page.locator(".scroll").evaluate("table => table.scrollWidth <= table.clientWidth")
        assert page.locator("td", has_text=message).bounding_box()["width"] > 300
    expect(page.get_by_role("link", name="History")).to_be_in_viewport(ratio=1)
