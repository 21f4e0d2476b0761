"""Who gets into the explorer, and the types of its static files."""

import mimetypes
import os
import signal
from contextlib import contextmanager
from http.client import HTTPConnection
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from explorer import fetch, running
from graphs import ROOT, graph_def

import gstore

create_app = pytest.importorskip("gstore.web.app").create_app


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("access") / "s.db"
    with gstore.open(path) as store:
        store.load("unreleased", graph_def("x Placeholder", "y Relu x"))
    return path


@pytest.fixture(scope="module")
def server(path):
    with running("unreleased", store=path) as started:
        yield started


def token_of(server):
    return parse_qs(urlsplit(server.printed_url).query)["token"][0]


def ask(server, page, **headers):
    """One request, without following a redirect."""
    connection = HTTPConnection(urlsplit(server.url).netloc)
    try:
        connection.request("GET", page, headers=headers)
        response = connection.getresponse()
        response.read()
        return response
    finally:
        connection.close()


def test_without_the_token_every_address_gives_the_same_page(server, memory):
    pages = [rule.rule for rule in create_app(memory, lambda host: True).url_map.iter_rules()]
    answers = {fetch(f"{server.url}{page[1:]}?g=unreleased", cookies=None)[:2] for page in [*pages, "/nowhere"]}
    [(status, text)] = answers
    assert status == 403 and "gstore explore" in text and "unreleased" not in text


def test_a_wrong_token_is_refused_in_the_address_and_in_the_cookie(server):
    token = token_of(server)
    name, _, _ = ask(server, f"/?token={token}").headers["Set-Cookie"].partition("=")
    assert ask(server, "/", Cookie=f"{name}={token}").status == 200
    for wrong in ("", token[:-1], token + "0", "%C3%A9", "%FF"):
        for response in (ask(server, f"/?token={wrong}"), ask(server, "/", Cookie=f"{name}={wrong}")):
            assert response.status == 403 and "Set-Cookie" not in response.headers


def test_the_token_moves_from_the_address_into_a_cookie(server):
    response = ask(server, f"/graph?g=unreleased&token={token_of(server)}")
    assert (response.status, response.headers["Location"]) == (302, "/graph?g=unreleased")
    assert {"HttpOnly", "SameSite=Lax"} <= set(response.headers["Set-Cookie"].split("; "))
    status, text, _ = fetch(server.printed_url, cookies=CookieJar())
    assert status == 200 and "Relu" in text and token_of(server) not in text


def test_two_explorers_have_their_own_tokens_and_share_a_browser(server, path):
    cookies = CookieJar()
    with running(store=path) as other:
        fetch(server.printed_url, cookies)
        assert fetch(f"{other.url}?token={token_of(server)}", cookies)[0] == 403
        fetch(other.printed_url, cookies)
        assert [fetch(each.url, cookies)[0] for each in (server, other)] == [200, 200]


def test_the_token_works_through_a_tunnel_from_another_port(server):
    cookie, _, _ = ask(server, f"/?token={token_of(server)}", Host="localhost:1").headers["Set-Cookie"].partition(";")
    assert ask(server, "/", Host="localhost:1", Cookie=cookie).status == 200


@contextmanager
def heeding_ctrl_c():
    """Let the block's child processes be stopped by SIGINT, which a test run in the background ignores."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.skipif(os.name != "posix", reason="the browser is a shell script")
def test_the_browser_is_given_a_private_file_and_not_the_token(path, tmp_path, monkeypatch):
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "$@"\n')
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    with heeding_ctrl_c(), running(store=path, opens_browser=True) as server:
        arguments = server.process.stdout.readline().strip()
        assert arguments.startswith("file://") and token_of(server) not in arguments
        page = Path(unquote(urlsplit(arguments).path))
        assert server.printed_url in page.read_text()
        assert page.parent.stat().st_mode & 0o077 == 0
        server.process.send_signal(signal.SIGINT)
        server.process.wait(timeout=60)
    assert not page.parent.exists()


def test_static_files_have_their_types_whatever_the_system_says(memory, monkeypatch):
    expected = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
    mimetypes.init()
    for suffix in expected:
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    client = create_app(memory, lambda host: True).test_client()
    for file in (ROOT / "gstore/web/static").iterdir():
        with client.get(f"/static/{file.name}") as response:
            assert (response.mimetype, response.data) == (expected[file.suffix], file.read_bytes())
    assert {client.get(f"/static/{name}").status_code for name in ("none.js", "../app.py", "a%00.js")} == {404}
