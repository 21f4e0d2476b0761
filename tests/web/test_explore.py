"""The explorer's command and server, without a browser."""

import ast
import html
import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urljoin, urlsplit

import pytest
from explorer import fetch, running, visitor
from graphs import EXAMPLE, ROOT, commit

import gstore

pytest.importorskip("flask")


def links(url, text):
    return {urljoin(url, html.unescape(each)) for each in re.findall(r'href="(/[^"]*)"', text)}


def test_every_link_leads_to_a_page(url):
    """Of the links that differ only in names, two are followed."""
    pending = [url]
    seen = {url}
    followed = Counter()
    for page in pending:
        status, text, _ = fetch(page)
        assert status == 200, page
        for link in sorted(links(page, text) - seen):
            query = dict(parse_qsl(urlsplit(link).query))
            keys = query.keys() - {"body", "rev", "digest"}
            kind = urlsplit(link).path, query.get("g", query.get("new")), query.get("from"), frozenset(keys)
            seen.add(link)
            followed[kind] += 1
            if followed[kind] <= 2:
                pending.append(link)
    assert len({urlsplit(page).path for page in pending}) >= 13


@pytest.mark.parametrize(
    ("page", "status", "said"),
    [
        ("nowhere", 404, "There is no such page"),
        ("graph", 400, "lacks its g="),
        ("graph?g=flower", 404, "did you mean 'flowers'"),
        ("graph?g=%00", 404, "There is no graph"),
        ("graph?g=flowers&rev=9", 404, "its revisions are 1 to 2"),
        ("graph?g=flowers&body=signature:x", 404, "no signature"),
        ("graph?g=flowers&body=x", 400, "body="),
        ("graph?g=flowers&layer=x", 404, "There is no layer"),
        ("graph?g=flowers&scope=x", 404, "There is no scope"),
        ("graph?g=hub&part=9000-9001", 404, "part"),
        ("graph?g=hub&part=x", 400, "whole number"),
        ("graph?g=empty", 200, "There are no nodes here"),
        ("layers?g=empty", 200, "0 layers"),
        ("variables?g=hub", 200, "no variables"),
        ("variables?g=flowers&page=99", 200, "conv/kernel"),
        ("log?g=flowers&since=soon", 200, "is not a date"),
        ("node?g=hub&node=x&consumers=60", 200, "1,476 to 1,500"),
        ("search?g=hub&q=N&nodes=2", 200, "26 to 50"),
        ("latest?g=hub", 400, "lacks its from="),
        ("compare?old=hub&new=hub", 200, "No difference"),
        ("compare?old=hub&new=hubb", 404, 'name="new" value="hubb"'),
        ("compare?old=%20spaced%20&new=%20spaced%20", 200, "No difference"),
        ("compare?old=flowers@1&new=serving", 200, "1 changed node, 2 variables"),
        ("log?g=%20spaced%20&node=%20x%20", 200, "Load a graphdef"),
        ("log?g=serving&node=flowers/relu/Relu&function=@serve", 200, "Smooth"),
    ],
)
def test_a_page_says_what_happened(url, page, status, said):
    found, text, _ = fetch(url + page)
    assert found == status and said in " ".join(html.unescape(text).split())


def test_a_node_that_is_elsewhere_leads_to_a_search_and_not_to_options(url):
    status, text, _ = fetch(f"{url}node?g=flowers&body=main&node=flowers/head/MatMul")
    assert status == 404 and "there is in the function" in text and "-f @" not in text
    [search] = [link for link in links(url, text) if "/search" in link]
    assert f"{url}node?g=flowers&node=flowers/head/MatMul" in links(url, fetch(search)[1])


def test_the_tabs_of_another_revision_work_though_it_numbers_its_functions_otherwise(url):
    [stored] = [
        link
        for link in links(url, fetch(f"{url}node?g=flowers&node=flowers/head/MatMul")[1])
        if "body=function:" in link
    ]
    [first] = [link for link in links(url, fetch(stored)[1]) if "/revision" in link and "rev=1" in link]
    assert {fetch(link)[0] for link in links(url, fetch(first)[1])} == {200}


def test_slow_jobs_on_a_large_graph_wait_until_they_are_asked_for_and_are_then_remembered(memory):
    graph = memory.load("net", gstore.proto.GraphDef(node=[{"name": f"n{i}", "op": "NoOp"} for i in range(50_002)]))
    commit(graph, ("set_device", "n0", "/cpu:0"))
    commit(graph, ("prune", ["n0"]))
    visit = visitor(memory)
    assert "1 changed node" in visit("/revision?g=net&rev=2").text
    for page in ("findings?g=net", "layers?g=net", "graph?g=net&body=model", "compare?old=net@3&new=net@1"):
        assert "Do it anyway" in visit(f"/{page}&rev=2").links
    assert "50,001 nodes were added or removed" in visit("/revision?g=net&rev=3").text
    assert "50,001 removed nodes" in visit("/revision?g=net&rev=3", "Do it anyway").text

    assert "No findings" in visit("/graph?g=net&rev=2", "not checked yet", "Do it anyway").text
    assert "No findings" in visit("/graph?g=net&rev=2", "none").text


def test_the_explorer_only_reads_and_answers_only_under_its_own_host(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    assert "default-src 'none'" in fetch(url)[2]["Content-Security-Policy"]
    assert fetch(url, method="POST")[0] == 405
    assert "A token is needed" in fetch(url, headers={"Host": "localhost:1"})[1]  # as through a tunnel
    for host in ("models.example", "localhost.example", "192.0.2.1", "[", ""):
        status, text, _ = fetch(url, headers={"Host": host})
        assert status == 400 and "flowers" not in text


def test_files_need_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running(EXAMPLE) as server:
        assert "hidden" in fetch(server.printed_url)[1]
    with running(ROOT / "examples/monday", ROOT / "examples/tuesday") as server:
        assert "head/kernel" in fetch(server.printed_url)[1]
    assert list(tmp_path.iterdir()) == []


def test_what_cannot_be_served_is_refused_at_once(invoke):
    assert "gstore load" in invoke("explore --no-open", status=1).stderr
    invoke(f"load {EXAMPLE} --as net")
    assert "no revision 5" in invoke("explore net@5 --no-open", status=1).stderr
    assert "two graphs or two files" in invoke(f"explore net {EXAMPLE} --no-open", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port 0" in invoke(f"explore --no-open --port {taken.getsockname()[1]}", status=1).stderr


def test_an_open_address_gets_a_warning(store, target):
    with running("--host", "0.0.0.0", store=target) as server:
        assert "not encrypted" in server.process.stderr.readline()
        printed = urlsplit(server.printed_url)
        assert fetch(f"http://127.0.0.1:{printed.port}/", cookies=None)[0] == 403
        assert "no graphs" in fetch(f"http://127.0.0.1:{printed.port}/?{printed.query}")[1]


def test_eight_clients_browse_while_a_script_commits(store, target):
    graph = store.load("g", ROOT / "examples/monday")
    pages = ["", "graph?g=g", "node?g=g&node=flowers/head/MatMul", "layers?g=g", "revision?g=g", "search?g=g&q=a"]
    with running(store=target) as server, ThreadPoolExecutor(8) as clients:
        browsing = [clients.submit(fetch, server.url + page) for page in pages * 6]
        while not all(each.done() for each in browsing):
            with graph.mutate() as m:
                m.function("@serving_default").set_device("flowers/head/MatMul", f"/cpu:{graph.head}")
    assert {each.result()[0] for each in browsing} == {200} and graph.head > 2


def test_the_explorer_uses_only_the_public_interface():
    for file in (ROOT / "gstore/web").rglob("*.py"):
        for each in ast.walk(ast.parse(file.read_text())):
            if isinstance(each, ast.ImportFrom) and each.module.startswith("gstore"):
                assert each.module.startswith("gstore.web"), file
            if isinstance(each, ast.Attribute) and ast.unparse(each.value) == "gstore":
                assert each.attr in (*gstore.__all__, "proto"), file
