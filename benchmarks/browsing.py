"""The explorer, as a browser asks it for pages."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.parse import quote
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import ours
from graph import Setting, each, seconds

CLIENTS = 8
ROUNDS = 4
SECONDS_A_ROUND = 15
COOKIES = CookieJar()


@contextmanager
def explorer(setting: Setting) -> Iterator[tuple[str, int]]:
    """Its URL and its process id. Its token is in COOKIES."""
    line = [sys.executable, "-m", "gstore", "--store", ours.target(setting), "explore", "--port", "0", "--no-open"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, _, query = server.stdout.readline().strip().partition("?")
            fetch(f"{url}static/icon.svg?{query}")  # not a page, since the first of those is measured
            yield url, server.pid
        finally:
            server.terminate()


def fetch(url: str) -> None:
    """Raises for any status but 200."""
    with build_opener(ProxyHandler({}), HTTPCookieProcessor(COOKIES)).open(url) as response:
        response.read()


def pages(setting: Setting) -> dict[str, float]:
    with explorer(setting) as (url, _):
        figures = {
            "the first page, s": seconds(lambda: fetch(url)),
            "then the picture of the whole graph, s": seconds(lambda: fetch(f"{url}graph?g=net")),
        }
        node_page = each(lambda name: fetch(f"{url}node?g=net&body=main&node={quote(name)}"), setting.sample(100))
    import gstore

    parsing = seconds(lambda: gstore.proto.GraphDef.FromString(setting.file.read_bytes()))
    return figures | {"a node's page, ms": node_page["ms each"], "reading and parsing the file, s": parsing}


def crowd(setting: Setting) -> dict[str, float]:
    """Each commit gives every page a revision that it has not seen."""
    names = setting.sample(1000)
    views = ["", "graph?g=net", "log?g=net", "revision?g=net", "search?g=net&q=layer_7/"]
    views += [f"node?g=net&node={quote(name)}" for name in names[:5]]
    graph = ours.opened(setting)
    figures = {}

    def browse(url: str, client: int, done: threading.Event) -> int:
        count = 0
        while not done.is_set():
            fetch(url + views[(client + count) % len(views)])
            count += 1
        return count

    with explorer(setting) as (url, server), ThreadPoolExecutor(CLIENTS) as pool:
        for number in range(1, ROUNDS + 1):
            done = threading.Event()
            clients = [pool.submit(browse, url, client, done) for client in range(CLIENTS)]
            deadline = time.monotonic() + SECONDS_A_ROUND
            while time.monotonic() < deadline:
                ours.move(graph, names[graph.head % len(names)])
                time.sleep(0.1)
            done.set()
            figures[f"round {number}, pages"] = sum(client.result() for client in clients)
            figures[f"round {number}, the server's own memory, MB"] = anonymous_megabytes(server)
    return figures


def anonymous_megabytes(process: int) -> float:
    """Without the pages of the store's file, which the system can take back."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) / 1024
