"""Stores with a damaged row, for fuzz.py to push and pull from."""

import random
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

import gstore
from gstore.sql.tables import COPIED_TABLES

Damage = Callable[[list[bytes]], bytes]

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
ODD_CELLS = [-1, 0, 1, 2, 3, 99, 2**31, 2**63 - 1, 0.5, "", "x", "[]", "\0", b"", b"\xff"]


def make_stores(folder: Path) -> None:
    """`whole.db` has a history with an update, a rewrite, rules, new values and notes. `behind.db` has its start."""
    folder.mkdir()
    with gstore.open(folder / "whole.db") as store:
        graph = store.load("g", EXAMPLES / "monday")
        graph.push(folder / "behind.db", create=True)
        graph.update(EXAMPLES / "tuesday")
        with graph.mutate() as m:
            m.set_rules(gstore.Rules(deny=["Softmax(Softmax(_))"]))
        with graph.mutate() as m:
            m.rewrite("Softmax(x)", "Sigmoid(x)")
            m.set_variable("conv/kernel", np.ones(m.view.variables["conv/kernel"].shape.dims, np.float32))
        table = np.random.default_rng(0).random(1000, np.float32)  # large enough to be encoded
        with graph.mutate(metadata={"accuracy": 0.5}) as m:
            m.build("table", "Const", attrs={"value": table})
        with graph.mutate() as m:
            m.set_attr("table", "value", table + np.float32(1e-6))
        graph.tag("v1")


def odd_cell(chance: random.Random, damage: Damage, cell: Any) -> Any:
    if not cell or chance.random() < 0.4:
        return chance.choice(ODD_CELLS)
    if isinstance(cell, int):
        return cell + chance.choice([-1, 1])
    return damage([cell]) if isinstance(cell, bytes) else damage([cell.encode()]).decode(errors="replace")


def damage_a_row(path: Path, chance: random.Random, damage: Damage) -> str:
    """Delete a row or change one of its cells, unless SQLite refuses that. Returns what was done."""
    table = chance.choice(COPIED_TABLES)
    key = table.primary_key
    where = " AND ".join(f'"{name}" = ?' for name in key)
    with closing(sqlite3.connect(path, isolation_level=None)) as raw:
        raw.row_factory = sqlite3.Row
        row = chance.choice(raw.execute(f"SELECT * FROM {table.name}").fetchall())
        values = [row[name] for name in key]
        statement = f"DELETE FROM {table.name} WHERE {where}"
        if chance.random() < 0.8:
            column = chance.choice(row.keys())
            statement = f'UPDATE {table.name} SET "{column}" = ? WHERE {where}'
            values.insert(0, odd_cell(chance, damage, row[column]))
        with suppress(sqlite3.IntegrityError):
            raw.execute(statement, values)
    return f"{statement} with {values!r:.200}"


def exchange(source: Path, target: gstore.Store, is_push: bool) -> None:
    if is_push:
        with gstore.open(source) as store:
            store["g"].push(target)
    else:
        target.pull(source, "g")


def try_exchange(chance: random.Random, damage: Damage, scratch: Path) -> None:
    """The receiver stays as it was, or gets true revisions and tags. Either way it verifies."""
    folder = scratch / "exchange"
    if not folder.exists():
        make_stores(folder)
    source = shutil.copy(folder / "whole.db", folder / "source.db")
    done = damage_a_row(source, chance, damage)
    with gstore.open(":memory:") as target, gstore.open(folder / "whole.db", readonly=True) as whole:
        if chance.random() < 0.5:
            target.pull(folder / "behind.db", "g")
        before = target.verify()
        try:
            exchange(source, target, is_push=chance.random() < 0.5)
        except gstore.Error:
            assert target.verify() == before, done
            raise
        except Exception as error:
            raise AssertionError(done) from error
        try:
            assert target.verify() == whole.verify(), done
            assert (target["g"].log(), target["g"].tags) == (whole["g"].log(), whole["g"].tags), done
        except gstore.Error as error:
            raise AssertionError(f"the receiver took damage from {done}") from error
