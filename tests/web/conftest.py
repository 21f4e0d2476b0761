"""One store and one server, which the explorer's tests share."""

import pytest
from explorer import fill, running, visitor
from graphs import graph_def

import gstore


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("explore") / "s.db"
    with gstore.open(path) as store:
        fill(store)
        store.load("empty", gstore.proto.GraphDef(versions={"producer": 1}))
        store.load(" spaced ", gstore.proto.GraphDef(node=[{"name": " x ", "op": "NoOp"}]))
        store.load("花 नमूना", graph_def("x"))
    return path


@pytest.fixture(scope="session")
def server(path):
    with running(store=path) as started:
        yield started


@pytest.fixture(scope="session")
def url(server):
    return server.url


@pytest.fixture(scope="session")
def visit(path):
    """Yield a function that gets a page of the shared store, without the server."""
    with gstore.open(path) as store:
        yield visitor(store)
