#!/usr/bin/env python3
"""Write a store of the current format to tests/formats, with what it must give in every later release."""

import gzip
import hashlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import warnings
from contextlib import chdir, closing
from pathlib import Path
from typing import Any

import numpy as np

import gstore
from gstore.sql.migrate import FORMATS

TESTS = Path(__file__).resolve().parent.parent / "tests"


def contents(store: gstore.Store) -> dict[str, Any]:
    """Each revision's log entry and the hash of each file that it exports, and what the SQL views show."""
    found: dict[str, Any] = {"digests": store.verify(), "dropped": [name for name, _ in store.dropped()]}
    for name, graph in store.items():
        found[f"{name} tags"], found[f"{name} origin"] = graph.tags, graph.forked_from
        for entry in graph.log():
            if entry.metadata:
                found[f"{name}@{entry.number} metadata"] = entry.metadata
            if entry.expired:
                found[f"{name}@{entry.number}"] = [entry.message, entry.expired.isoformat(), entry.expired_by]
                continue
            with tempfile.TemporaryDirectory() as folder:
                graph.view(entry.number).export(Path(folder, "out"))
                files = [
                    (path.relative_to(folder).as_posix(), path.read_bytes())
                    for path in Path(folder).rglob("*")
                    if path.is_file()
                ]
            found[f"{name}@{entry.number}"] = [
                entry.message,
                short_hash((entry.time.isoformat(), entry.author, entry.edits)),
                short_hash(sorted(files)),
            ]
    for query in (
        "graph, function, name, op, device FROM v_nodes",
        "graph, source, port, consumer FROM v_edges",
        "node, key, value FROM v_attrs",
    ):
        found[query] = short_hash(sorted(map(repr, store.sql(f"SELECT {query}"))))
    return found


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def fill(store: gstore.Store) -> None:
    from checkpoints import noise, set_tensor, write_model
    from graphs import EXAMPLE, commit, commit_unchecked, graph_def, loop, saved_model, with_function

    net = store.load("net", EXAMPLE.read_bytes())
    net.tag("original")
    for number in range(30):
        values = [
            number,
            number / 7,
            f"é\0{number}",
            np.arange(number * 10),
            gstore.Shape([None, number]),
            [gstore.DType.HALF],
        ]
        edits = [
            ("add_node", f"extra/{number}", "Custom", ["hidden/Relu:1", "^features"]),
            ("set_attr", "checked", f"_{number % 9}", values[number % 6]),
        ]
        if number % 3 == 2:
            edits.append(("remove", f"extra/{number - 2}"))
        commit_unchecked(net, *edits, message=f"Step {number}")
    for edit in [
        ("rename_scope", "hidden", "layer"),
        ("sort",),
        ("remove", "check/Assert/Assert"),
        ("prune", ["probabilities"]),
    ]:
        commit_unchecked(net, edit, message=edit[0])
    net.revert(net.head, check=False)
    net.restore(10)
    net.fork("fork", "original").update(net.view(20).to_graph_def())

    calling = store.load("functions", with_function())
    with calling.mutate("Inside a function") as m:
        m.function("f").set_op("relu", "Neg")
        m.function("f").remove("effect")
    commit(calling, ("extract", ["call"]))
    commit_unchecked(
        store.load("repaired", graph_def("a Neg gone:0 ^b", "b", *loop("l", "a")), repair=True),
        ("add_node", "gone", "Const"),
    )
    saved_model(Path("model"))
    saved = store.load("saved", "model")
    commit(saved, ("rename", "w", "weights"), ("set_shape", "x", [None]))
    saved.restore(1)
    weights = store.load("weights", write_model(Path("trained"), w=noise(0, 9), b=noise(1, 3)))
    weights.update(write_model(Path("retrained"), w=noise(0, 9), b=noise(2, 3)))
    set_tensor(weights, "b", noise(3, 3))
    fill_with_a_model(store)
    fill_with_nights(store)
    commit(store.create("sketch"), ("add_node", "a", "Custom"))
    net.fork("dropped")
    store.drop("dropped")


def fill_with_a_model(store: gstore.Store) -> None:
    """Renumbered functions, edited variables, rules, a rebase and a merge."""
    for day in ("monday", "tuesday"):
        shutil.copytree(TESTS.parent / "examples" / day, day)
    nightly = store.load("nightly", "monday")
    serving = nightly.fork("serving")
    trial = nightly.fork("trial")
    with serving.mutate("Serve it") as m:
        m.rename_output("output_0", "scores")
        m.add_output("embedding", "flowers/embed/Tanh")
        m.set_rules(gstore.Rules(deny_ops=["*PyFunc*"], deny=["Neg(Neg(_))"]))
    with serving.mutate("Freeze it") as m:
        m.freeze()
        m.fold_constants()
        m.fold_batch_norms()
    with trial.mutate("Try something") as m:
        m.rewrite("Relu(x)", "Elu(x)")
        m.set_variable("conv/kernel", np.ones((3, 3, 3, 8), np.float32))
    nightly.update("tuesday")
    serving.rebase(nightly)
    nightly.merge(trial)


def fill_with_nights(store: gstore.Store) -> None:
    """Encoded tensors and their differences, metadata, an expiry, a renaming, and the edits of weights."""
    from graphs import commit
    from nights import trained
    from variable_models import first_generation

    def export_of(night: int) -> Path:
        return first_generation(Path(tempfile.mkdtemp(dir=".")) / "night", w=trained(night, size=2000))

    graph = store.load("trial run", export_of(1), metadata={"accuracy": 0.5, "data": "é", "approved": False})
    for night in (2, 3, 4):
        graph.update(export_of(night), metadata={"step": night})
    graph.annotate({"accuracy": 0.75, "data": None}, 1)
    graph.expire(keep_last=2)
    store.rename("trial run", "nights")

    small = store.load("small", "monday")
    commit(small, ("slice_variable", "head/kernel", [2, 0]), ("slice_variable", "head/bias", [2, 0]))
    commit(small, ("extend_variable", "head/bias", np.ones(1, np.float32)), ("slice_variable", "head/bias", [0, 1]))
    with small.mutate("Shrink it") as m:
        m.freeze()
        m.quantize("int8", min_size=0)


def write_expectations(store: gstore.Store, path: Path) -> None:
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in contents(store).items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_store_with_objects(archive: Path) -> None:
    """Write an archive of a store, its folder of weights, and its expectations."""
    folder = Path("with objects")
    folder.mkdir()
    with gstore.open(folder / "store.db", weights=folder / "weights") as store:
        fill_with_nights(store)
        store.gc()
        write_expectations(store, folder / "expected.json")
    with closing(sqlite3.connect(folder / "store.db", isolation_level=None)) as database:
        database.execute("UPDATE store_identity SET weights = 'weights'")  # so that it is found wherever it is unpacked
        database.execute("VACUUM")
    for lock in folder.glob("store.db-*"):
        lock.unlink()
    shutil.make_archive(str(archive), "zip", folder)


def main() -> None:
    target = TESTS / f"formats/{FORMATS[-1]}.db.gz"
    if target.exists():
        sys.exit(f"{target.name} exists, and a released format's store never changes")
    sys.path.insert(0, str(TESTS / "support"))
    warnings.simplefilter("ignore", gstore.GraphWarning)
    os.environ["GSTORE_AUTHOR"] = "fixture"
    os.environ["GSTORE_TEST_SNAPSHOT_NODES"] = "20"  # so that the store has some
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with gstore.open("store.db") as store:
            fill(store)
            write_expectations(store, target.with_name(f"{FORMATS[-1]}.json"))
        write_store_with_objects(target.with_name(f"{FORMATS[-1]}-objects"))
        target.write_bytes(gzip.compress(Path("store.db").read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
