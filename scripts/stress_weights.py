"""For stress.py: `gc`, `expire` and `drop` beside updates, pushes and exports, while the processes are killed."""

import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from stress_models import FORK, Acknowledged, Writer, kill

import gstore

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/support"))

from variable_models import first_generation

NIGHTS = 12  # which come round again, so that freed tensors are stored anew and old bases find new users
SIZE = 20_000
Job = Callable[[gstore.Store, Path, random.Random], Acknowledged]


@cache
def weights(night: int) -> NDArray[np.float32]:
    if night == 0:
        return np.random.default_rng(0).normal(0, 0.05, SIZE).astype(np.float32)
    return weights(night - 1) + np.random.default_rng(night).normal(0, 1e-5, SIZE).astype(np.float32)


def assert_right(view: gstore.View) -> None:
    """A model says which night it is of, so every value of every revision can be checked."""
    night = int(view.variables["night"].numpy())
    assert view.variables["w"].numpy().tobytes() == weights(night).tobytes()


def update(store: gstore.Store, folder: Path, chance: random.Random) -> Acknowledged:
    night = chance.randrange(NIGHTS)
    revision = store["nightly"].update(folder / f"night{night}", message=str(night))
    return Acknowledged("updates", revision or 0, str(night))


def push(store: gstore.Store, folder: Path, chance: random.Random) -> Acknowledged:
    store["nightly"].push(folder / "mirror.db")
    return Acknowledged("pushes")


def export(store: gstore.Store, folder: Path, chance: random.Random) -> Acknowledged:
    graph = store["nightly"]
    revision = max(graph.head - chance.randrange(4), 1)
    out = Path(tempfile.mkdtemp(dir=folder), "out")
    try:
        graph.view(revision).export(out)
    except gstore.NotFoundError as error:
        assert error.kind == "expired" and graph.revision(revision).expired, error
        return Acknowledged("exports that found an expired revision")
    with gstore.open(":memory:") as memory:
        assert_right(memory.load("exported", out).view())
    shutil.rmtree(out.parent)
    return Acknowledged("exports")


def expire(store: gstore.Store, folder: Path, chance: random.Random) -> Acknowledged:
    store["nightly"].expire(keep_last=chance.randint(1, 3))
    return Acknowledged("expiries")


def gc(store: gstore.Store, folder: Path, chance: random.Random) -> Acknowledged:
    store.gc()
    return Acknowledged("collections")


def drop(store: gstore.Store, folder: Path, chance: random.Random) -> Acknowledged:
    """Drop a graph that holds a base of other nights: a fork, or a load of some night."""
    for name in [name for name in store if name.startswith("spare")]:
        assert_right(store[name].view())
        store.drop(name)
    name = f"spare{chance.getrandbits(64)}"
    if chance.random() < 0.5:
        store.load(name, folder / f"night{chance.randrange(NIGHTS)}")
    else:
        try:
            store["nightly"].fork(name)
        except gstore.NotFoundError as error:
            assert error.kind == "expired", error
    return Acknowledged("drops")


JOBS: tuple[Job, ...] = (update, push, export, expire, gc, drop)


def start(store: gstore.Store, folder: Path, job: Job, label: str, repeats: Iterator[int]) -> Writer:
    receiver, sender = FORK.Pipe(duplex=False)

    def work() -> None:
        chance = random.Random(label)
        for _ in repeats:
            sender.send(job(store, folder, chance))

    process = FORK.Process(target=work, daemon=True)
    process.start()
    sender.close()
    return Writer(process, receiver)


def assert_nothing_lost(store: gstore.Store, acknowledged: list[Acknowledged]) -> None:
    store.verify()
    for graph in store.values():
        if graph.name == "nightly" or graph.name.startswith("spare"):
            assert not graph.revision().expired
            for entry in graph.log():
                if not entry.expired:
                    assert_right(graph.view(entry.number))
    logged = {Acknowledged("updates", entry.number, entry.message) for entry in store["nightly"].log()}
    assert {each for each in acknowledged if each.revision} <= logged


def race(store: gstore.Store, folder: Path, label: str) -> list[Acknowledged]:
    """Start every job at once, and let each run to its end."""
    writers = [start(store, folder, job, f"{label}.{job.__name__}", iter(range(1))) for job in JOBS]
    for writer in writers:
        writer.process.join(120)
        assert writer.process.exitcode == 0, "a job failed, or is stuck"
    return [each for writer in writers for each in kill(writer)]


def kill_in_turn(store: gstore.Store, folder: Path, rounds: int, seed: int) -> list[Acknowledged]:
    """Keep every job running. In each round, kill a housekeeper at a random moment, and sometimes another job too."""
    chance = random.Random(seed)
    writers = {job: start(store, folder, job, f"{seed}.{job.__name__}", count()) for job in JOBS}
    acknowledged = []
    try:
        for label in range(rounds):
            others = [chance.choice([update, push, export])] if label % 3 == 0 else []
            for job in (chance.choice([expire, gc, drop]), *others):
                assert writers[job].receiver.poll(60), "the job could not run, so a lock may be stuck"
                time.sleep(chance.uniform(0, 0.05))
                victim = writers.pop(job)
                acknowledged += kill(victim)
                assert victim.process.exitcode == -9, "the job failed by itself"
                writers[job] = start(store, folder, job, f"{seed}.{label}", count())
    finally:
        for writer in writers.values():
            acknowledged += kill(writer)
    assert all(writer.process.exitcode == -9 for writer in writers.values()), "a job failed by itself"
    return acknowledged


def keep_house(store: gstore.Store, rounds: int, seed: int) -> Counter[str]:
    """Run `rounds` races and as many kills, check every value, and return how many jobs were acknowledged."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for night in range(NIGHTS):
            first_generation(folder / f"night{night}", w=weights(night), night=np.array(night, np.int32))
        store.load("nightly", folder / "night0").push(folder / "mirror.db", create=True)
        acknowledged = [job(store, folder, random.Random(seed)) for job in JOBS]  # the jobs inherit the imports
        for label in range(rounds):
            acknowledged += race(store, folder, f"{seed}.{label}")
        assert_nothing_lost(store, acknowledged)
        acknowledged += kill_in_turn(store, folder, rounds, seed)
        assert_nothing_lost(store, acknowledged)
        store.gc()
        with gstore.open(folder / "mirror.db") as mirror:
            store["nightly"].push(mirror)
            for each in (store, mirror):
                assert_nothing_lost(each, acknowledged)
    return Counter(each.job for each in acknowledged)
