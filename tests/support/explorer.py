"""A running explorer, and a store whose names are full of markup."""

import html
import re
import subprocess
import sys
from contextlib import contextmanager
from http.cookiejar import CookieJar
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import numpy as np
from graphs import ROOT, commit, floats, graph_def, loop

MARKUP = "<img/src=x/onerror=alert(1)>&amp;\"'%2F#?é"
GRAPH = f"../{MARKUP}"
SCOPE = f"</svg><script>{MARKUP}\\N".replace("/", "|")
NODE = f"{SCOPE}/{MARKUP}"
COOKIES = CookieJar()


def fetch(url, cookies=COOKIES, **options):
    """Return the status, text and headers of a page. With `cookies=None`, fetch it as a new visitor."""
    try:
        response = build_opener(ProxyHandler({}), HTTPCookieProcessor(cookies)).open(Request(url, **options))
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode(errors="replace"), response.headers


class Running(NamedTuple):
    """An explorer's process and its addresses."""

    url: str  # of the first page, without the token
    printed_url: str
    process: subprocess.Popen


@contextmanager
def running(*arguments, store=None, opens_browser=False):
    """Start an explorer, and put its token in COOKIES."""
    line = [sys.executable, "-m", "gstore", *(["--store", store] if store else []), "explore", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    if not opens_browser:
        line.append("--no-open")
    with subprocess.Popen([*line, "--port", "0"], **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://"), process.stderr.read()
            if "--host" not in arguments:  # it then prints the machine's name, which may not resolve
                fetch(url)
            yield Running(urljoin(url, "/"), url, process)
        finally:
            process.terminate()


def fill(store):
    """Load a model with some history and two forks, a hub, a loop, and a graph that is full of markup."""
    flowers = store.load("flowers", ROOT / "examples/monday", author="nightly", metadata={"accuracy": 0.8, "loss": 3})
    metadata = {"accuracy": 0.9, "loss": 2, "data": "march"}
    flowers.update(ROOT / "examples/tuesday", message="Retrain", author="nightly", metadata=metadata)
    flowers.tag("tuesday")
    with flowers.fork("serving").mutate("Smooth", author="ada") as m:
        m.rewrite("Relu(x)", "Elu(x)")
    with flowers.fork("broken").mutate("Break it", check=False) as m:
        m.set_variable("head/bias", np.array([0, np.nan, 1], np.float32))
        m.function("@serving_default").set_attr("flowers/embed/MatMul", "transpose_b", True)

    store.load("hub", graph_def("x Placeholder", *(f"n{i} Neg x" for i in reversed(range(1500)))))
    store.load("loop", graph_def(*reversed(loop("while", "x")), *floats("x Placeholder", "y Neg while/exit")))

    nodes = graph_def("x Placeholder", "first Neg x", "second Neg first", "y Neg second")
    nodes.node[1].name = nodes.node[2].input[0] = NODE
    nodes.node[2].name = nodes.node[3].input[0] = f"{SCOPE}/second"
    odd = store.load(GRAPH, nodes, message=MARKUP, author=MARKUP)
    commit(odd, ("set_attr", NODE, f"_{MARKUP}", f"{MARKUP}\u202e"))


class Page(NamedTuple):
    """A page's address after any redirects, its status and its HTML."""

    url: str
    status: int
    html: str

    def part(self, pattern):
        """Return the page with only the HTML that a regular expression's group finds."""
        return self._replace(html=re.search(pattern, self.html, re.DOTALL)[1])

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    @property
    def links(self):
        """The address of the first link with each text."""
        found = re.findall(r'<a [^>]*href="(/[^"]*)"[^>]*>(.*?)</a>', self.html, re.DOTALL)
        return {self._replace(html=text).text: html.unescape(url) for url, text in reversed(found)}

    @property
    def rows(self):
        """The text of each row of the tables, without their heads."""
        bodies = re.sub(r"<thead>.*?</thead>", "", self.html, flags=re.DOTALL)
        rows = re.findall(r"<tr>(.*?)(?=<tr>|</table>)", bodies, re.DOTALL)
        return [self._replace(html=row).text for row in rows]


def visitor(store):
    """Return a function that gets a page of a store, without a server. Further arguments are links to follow."""
    from gstore.web.app import create_app

    client = create_app(store, lambda host: True).test_client()

    def visit(url, *links, status=200):
        response = client.get(url, follow_redirects=True)
        page = Page(response.request.full_path, response.status_code, response.text)
        if links:
            return visit(page.links[links[0]], *links[1:], status=status)
        assert page.status == status, (url, page.text)
        return page

    return visit
