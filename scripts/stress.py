#!/usr/bin/env python3
"""Put a new store under many writers, SIGKILL and failovers. The tests run a short version of each.

scripts/stress.py STORE [--processes 16] [--commits 200] [--rounds 200] [--seed 0]
scripts/stress.py --pooler [the same]    through PgBouncer in transaction mode, to a server of its own
scripts/stress.py --failovers 20         between two servers of its own
"""

import argparse
import multiprocessing
import random
import time
from collections import Counter
from itertools import count
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Event
from typing import Any

from servers import PgBouncer, Postgres, url_of, wait_until
from stress_models import race_and_kill
from stress_weights import keep_house

import gstore
from gstore.proto import GraphDef

FORK = multiprocessing.get_context("fork")
LOADED_NODES = 1500
FAILOVER_WRITERS = 8


def chain(length: int) -> GraphDef:
    nodes = [{"name": f"n{i}", "op": "NoOp", "input": [f"^n{i - 1}"] if i else []} for i in range(length)]
    return GraphDef(node=nodes)


def increment(graph: gstore.Graph, worker: int, commits: int) -> float:
    """Returns the longest wait for the lock."""
    longest = 0.0
    for number in range(commits):
        asked = time.perf_counter()
        with graph.mutate(f"{worker}.{number}") as m:
            longest = max(longest, time.perf_counter() - asked)
            m.set_attr("n0", "_count", m.view["n0"].attrs.get("_count", 0) + 1)
    return longest


def contend(store: gstore.Store, processes: int, commits: int) -> tuple[float, float]:
    """Read-modify-write one node from many processes. Returns commits a second, and the longest wait."""
    graph = store.load("counter", chain(1))
    with FORK.Pool(processes) as pool:
        start = time.perf_counter()
        waits = pool.starmap(increment, [(graph, worker, commits) for worker in range(processes)], chunksize=1)
        seconds = time.perf_counter() - start
    assert graph.view()["n0"].attrs["_count"] == processes * commits
    logged = Counter(entry.message for entry in graph.log()[:-1])
    assert logged == Counter(f"{worker}.{number}" for worker in range(processes) for number in range(commits))
    return processes * commits / seconds, max(waits)


def write_until_killed(store: gstore.Store, label: int, loads: bool, acknowledge: Connection) -> None:
    """Each commit changes three nodes and an edge, so that half of one would show."""
    for number in count():
        if loads:
            acknowledge.send(store.load(f"loaded-{label}-{number}", chain(LOADED_NODES)).name)
            continue
        with store["journal"].mutate(f"{label}.{number}") as m:
            revision = m.view["n0"].attrs.get("_revision", 1) + 1
            m.set_attr("n0", "_revision", revision)
            m.set_attr("n1", "_revision", revision)
            m.rename(f"tip{revision - 1}", f"tip{revision}")
        acknowledge.send((m.revision, f"{label}.{number}"))


def assert_whole(view: gstore.View) -> None:
    assert [view[name].attrs.get("_revision", 1) for name in ("n0", "n1")] == [view.revision] * 2
    assert view.topological_order() == ["n0", "n1", f"tip{view.revision}", "last"]
    assert view["last"].controlling_fanins == (f"tip{view.revision}",)


def read_until_stopped(store: gstore.Store, stop: Event) -> None:
    checked: set[str] = set()
    while not stop.is_set():
        assert_whole(store["journal"].view())
        for name in {name for name in store if name.startswith("loaded-")} - checked:
            assert len(store[name].view().topological_order()) == LOADED_NODES
            checked.add(name)


def crash(store: gstore.Store, rounds: int, seed: int) -> int:
    """Kill a writer at random moments, beside a live reader. Returns how many writes were acknowledged."""
    start = chain(2)
    start.node.add(name="tip1", op="NoOp", input=["^n1"])
    start.node.add(name="last", op="NoOp", input=["^tip1"])
    graph, chance, stop, acknowledged = store.load("journal", start), random.Random(seed), FORK.Event(), []
    reader = FORK.Process(target=read_until_stopped, args=(store, stop))
    reader.start()
    try:
        for label in range(rounds):
            receiver, sender = FORK.Pipe(duplex=False)
            writer = FORK.Process(target=write_until_killed, args=(store, label, label % 2 == 1, sender))
            writer.start()
            assert receiver.poll(60), "the writer could not write, so a lock may be stuck"
            time.sleep(chance.uniform(0, 0.08))
            writer.kill()
            writer.join()
            assert writer.exitcode == -9, "the writer failed by itself"
            while receiver.poll():
                acknowledged.append(receiver.recv())
    finally:
        stop.set()
        reader.join()
    assert reader.exitcode == 0, "the reader saw half of a revision"
    assert set(acknowledged) <= {*store, *((entry.number, entry.message) for entry in graph.log())}
    for revision in range(1, graph.head + 1):
        assert_whole(graph.view(revision))
    store.verify()
    return len(acknowledged)


def is_logged(graph: gstore.Graph, message: str) -> bool:
    """Ask until a server answers."""
    while True:
        try:
            return any(entry.message == message for entry in graph.log(message=message))
        except gstore.StoreError as error:
            assert error.kind == "connection", error
            time.sleep(0.02)


def write_through_failovers(graph: gstore.Graph, worker: int, stop: Event, made: Any) -> None:
    """Do as the manual says: try again after a lost connection, and read the log after an unknown outcome."""
    while not stop.is_set():
        message = f"{worker}.{made[worker]}"
        try:
            with graph.mutate(message) as m:
                [node] = m.view.values()  # through the cache
                m.set_attr(node, "_count", node.attrs.get("_count", 0) + 1)
        except gstore.StoreError as error:
            assert error.kind in ("connection", "unknown_outcome"), error
            if error.kind == "connection" or not is_logged(graph, message):
                time.sleep(0.02)
                continue
        made[worker] += 1


def fail_over(rounds: int, seed: int) -> int:
    """Kill the primary and promote its synchronous standby, under writers that keep one store open.

    Returns how many commits were made.
    """
    chance, stop = random.Random(seed), FORK.Event()
    made = FORK.RawArray("i", FAILOVER_WRITERS)

    def let_all_write() -> None:
        before = list(made)
        wait_until(lambda: all(now > then for now, then in zip(made, before, strict=True)))

    with Postgres() as primary, Postgres() as standby:
        standby.follow(primary.create())
        primary.set("synchronous_standby_names", "*")
        standby.set("synchronous_standby_names", "*")
        with gstore.open(f"{url_of(primary, standby)}&target_session_attrs=read-write") as store:
            graph = store.load("counter", chain(1))
            writers = [
                FORK.Process(target=write_through_failovers, args=(graph, worker, stop, made), daemon=True)
                for worker in range(FAILOVER_WRITERS)
            ]
            for writer in writers:
                writer.start()
            for _ in range(rounds):
                let_all_write()
                time.sleep(chance.uniform(0, 0.2))
                primary.kill()
                standby.promote()
                primary, standby = standby, primary.follow(standby)
            let_all_write()
            stop.set()
            for writer in writers:
                writer.join()
                assert writer.exitcode == 0

            logged = Counter(entry.message for entry in graph.log()[:-1])
            assert logged == Counter(f"{worker}.{n}" for worker, commits in enumerate(made) for n in range(commits))
            assert graph.view()["n0"].attrs["_count"] == sum(made)
            store.verify()
    return sum(made)


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{number:,} {job}" for job, number in sorted(counts.items()))


def contend_and_crash(location: str, args: argparse.Namespace) -> None:
    with gstore.open(location) as store:
        rate, wait = contend(store, args.processes, args.commits)
        print(f"{args.processes} x {args.commits} commits, none lost: {rate:.0f} a second, longest wait {wait:.3f} s")
        print(f"{args.rounds} kills: all {crash(store, args.rounds, args.seed):,} acknowledged writes are there")
        jobs = listed(race_and_kill(store, args.rounds, args.seed))
        print(f"{args.rounds} kills among the writers of a model, which is whole in both stores after {jobs}")
        jobs = listed(keep_house(store, args.rounds, args.seed))
        print(f"{args.rounds} races and as many kills of gc, expire and drop lost nothing, in {jobs}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("store", nargs="?")
    job.add_argument("--pooler", action="store_true")
    job.add_argument("--failovers", type=int)
    for option, default in (("--processes", 16), ("--commits", 200), ("--rounds", 200), ("--seed", 0)):
        parser.add_argument(option, type=int, default=default)
    args = parser.parse_args()
    if args.failovers is not None:
        commits = fail_over(args.failovers, args.seed)
        print(f"{args.failovers} failovers: each of {commits:,} commits is there once, and the store verifies")
    elif args.pooler:
        with Postgres() as server, PgBouncer() as pooler:
            contend_and_crash(pooler.front(server.create()).url, args)
    else:
        contend_and_crash(args.store, args)


if __name__ == "__main__":
    main()
