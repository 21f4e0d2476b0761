"""The explorer, as a browser asks it for pages."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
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


def kinds_of_page(setting: Setting) -> dict[str, str]:
    """The address of one page of each kind. Where pages of a kind differ much, the slow ones are there too."""
    tower = setting.towers[0]
    layer = f"{tower}/encoder/layer_9"
    return {
        "the picture of the whole graph": "graph?g=net",
        "a part of it": "graph?g=net&body=main&part=0-30",
        "the largest scope": "graph?g=net&body=main&scope=gradients",
        "a node beside its layer": f"node?g=net&body=main&node={layer}/out&beside=outline&scope={layer}",
        "a node in a loop": f"node?g=net&node={layer}/while/Merge",
        "the hub": "node?g=net&node=learning_rate",
        "the hub, filtered": "node?g=net&node=learning_rate&consumer=layer_7/",
        "a search with hits": "search?g=net&q=layer_7/",
        "a search without": "search?g=net&q=encoder*tower",
        "a pattern with matches": "search?g=net&q=MatMul(x,w)",
        "a pattern without": "search?g=net&q=MatMul(Tanh(x),w)",
        "variables": "variables?g=net",
        "layers": "layers?g=net",
        "findings": "findings?g=net",
        "the log of a node": f"log?g=net&node={setting.probe}",
        "a revision": "revision?g=net",
        "a comparison": "compare?old=net@1&new=net",
    }


def pages(setting: Setting) -> dict[str, float]:
    """Each kind of page gets a server of its own, so that none gains from what another has read."""
    ours.move(ours.opened(setting), setting.probe)  # so that there is a diff to show
    figures = {}
    for kind, address in kinds_of_page(setting).items():
        with explorer(setting) as (url, server):
            figures["the first page, s"] = seconds(partial(fetch, url))
            before = processor_seconds(server)
            figures[f"{kind}, s"] = seconds(partial(fetch, url + address))
            figures[f"{kind}, processor s"] = processor_seconds(server) - before
    with explorer(setting) as (url, _):
        node_page = each(lambda name: fetch(f"{url}node?g=net&body=main&node={quote(name)}"), setting.sample(100))
    import gstore

    parsing = seconds(lambda: gstore.proto.GraphDef.FromString(setting.file.read_bytes()))
    return figures | {"a node's page, ms": node_page["ms each"], "reading and parsing the file, s": parsing}


def processor_seconds(process: int) -> float:
    """The time that all threads of a process have run, in its own code and in the system's."""
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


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
