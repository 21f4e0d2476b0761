"""Each view of the explorer in Chromium. Any console error, dialog or request to another host fails a test."""

import os
import shutil
import webbrowser
import zipfile
from pathlib import Path
from queue import Queue
from urllib.parse import parse_qs, urlsplit

import pytest
from explorer import GRAPH, MARKUP, NODE, SCOPE, fill, running
from graphs import commit

import gstore
from gstore.web.browser import opened_at

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("explore") / "s.db"
    with gstore.open(path) as store:
        fill(store)
    return path


@pytest.fixture(scope="module")
def server(path):
    with running(store=path) as started:
        yield started


@pytest.fixture(scope="module")
def url(server):
    return server.url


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
    click_box(page, "conv")
    expect(page.locator(".picture")).to_contain_text("+ kernel [3,3,3,8]")
    click_box(page, "Conv2D")
    expect(page.locator(".focus")).to_contain_text("convolution")
    expect(page.locator(".panel")).to_contain_text("float[?,14,14,8]")
    page.reload()
    follow(page, "Show its neighbourhood")
    expect(page.locator(".picture")).to_contain_text("ReadVariableOp")
    page.go_back()
    follow(page, "All layers")
    click_box(page, "relu")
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

    picture.press("0")
    left, top, width, _ = fitted = shown()
    picture.press("ArrowDown")
    assert shown()[1] > top
    picture.press("+")
    assert shown()[2] < width
    page.get_by_role("button", name="Fit").click()
    assert shown() == fitted

    picture.locator("a", has_text="pool").hover()
    page.mouse.down()
    page.mouse.move(50, 400, steps=3)
    page.mouse.up()
    assert shown()[0] > left and urlsplit(page.url).query == "g=flowers"
    picture.locator("a", has_text="pool").press("Enter")
    expect(page.locator(".crumbs")).to_contain_text("flowers/pool")


def test_search_answers_while_typing(page):
    follow(page, "flowers")
    page.wait_for_selector(".picture.movable")
    page.keyboard.press("/")
    page.wait_for_url("**/search?*")
    page.get_by_role("searchbox").press_sequentially("matm")
    expect(page.locator("#results tbody tr")).to_have_count(2)
    page.get_by_label("pattern").check()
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
    assert asked(page, "node") == NODE
    stays_text(f"_{MARKUP}")
    follow(page, "Show its neighbourhood", f"{SCOPE}/second", NODE, "This node's history")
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


def test_a_picture_and_a_model_can_be_downloaded(page, path, tmp_path):
    follow(page, "flowers")
    with page.expect_download() as picture:
        follow(page, "SVG")
    assert "[?,14,14,8]" in Path(picture.value.path()).read_text()
    with page.expect_download() as model:
        follow(page, "Download")
    zipfile.ZipFile(model.value.path()).extractall(tmp_path)
    with gstore.open(path) as store:
        assert not store["flowers"].diff(tmp_path / "flowers-2")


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
