"""A running explorer, and a store whose names are full of markup."""

import subprocess
import sys
from contextlib import contextmanager
from http.cookiejar import CookieJar
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

from graphs import ROOT, commit, graph_def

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
    """Load a model with some history and a fork, and a graph whose names and texts are full of markup."""
    flowers = store.load("flowers", ROOT / "examples/monday", author="nightly")
    flowers.update(ROOT / "examples/tuesday", message="Retrain", author="nightly")
    flowers.tag("tuesday")
    with flowers.fork("serving").mutate("Smooth", author="ada") as m:
        m.rewrite("Relu(x)", "Elu(x)")

    nodes = graph_def("x Placeholder", "first Neg x", "second Neg first", "y Neg second")
    nodes.node[1].name = nodes.node[2].input[0] = NODE
    nodes.node[2].name = nodes.node[3].input[0] = f"{SCOPE}/second"
    odd = store.load(GRAPH, nodes, message=MARKUP, author=MARKUP)
    commit(odd, ("set_attr", NODE, f"_{MARKUP}", f"{MARKUP}\u202e"))
