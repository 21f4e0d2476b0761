"""For stress.py: writers that rewrite a model under rules, set its variables and push it, while some are killed."""

import multiprocessing
import random
import tempfile
import time
from collections import Counter
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gstore

FORK = multiprocessing.get_context("fork")
MODEL = Path(__file__).resolve().parent.parent / "examples/monday"
VARIABLES = ("conv/kernel", "head/bias")  # one is too large for the log, and one is not
RULES = gstore.Rules(deny=["Softmax(Softmax(_))"], keep_signatures=["serving_default"])
WRITERS = 3


class Acknowledged(NamedTuple):
    job: str
    revision: int = 0
    message: str = ""


class Writer(NamedTuple):
    process: multiprocessing.Process
    receiver: Connection


def activation(turn: int) -> str:
    return "Elu" if turn % 2 else "Relu"


def turn_of(view: gstore.View) -> int:
    return int(view.variables[VARIABLES[0]].numpy().flat[0])


def set_turn(m: gstore.Mutation, turn: int) -> None:
    for name in VARIABLES:
        m.set_variable(name, np.full(m.view.variables[name].shape.dims, turn, np.float32))


def advance(graph: gstore.Graph, message: str) -> Acknowledged:
    """Count up in two variables and swap the activation, so that a lost commit or half of one would show."""
    with graph.mutate(message) as m:
        turn = turn_of(m.view)
        assert m.rewrite(f"{activation(turn)}(x)", f"{activation(turn + 1)}(x)") > 0
        set_turn(m, turn + 1)
    return Acknowledged("commits", m.revision, message)


def breach(graph: gstore.Graph) -> Acknowledged:
    try:
        with graph.mutate("Breach the rules") as m:
            set_turn(m, -1)
            m.rewrite("Softmax(x)", "Softmax(Softmax(x))")
    except gstore.MutationError as error:
        assert "denied pattern" in str(error), error
        return Acknowledged("refusals")
    raise AssertionError("the rules let a breach through")


def push(graph: gstore.Graph, mirror: Path) -> Acknowledged:
    head = graph.head
    graph.push(mirror, create=True, force_tags=True)
    return Acknowledged("pushes", head)


def work_until_killed(graph: gstore.Graph, mirror: Path, label: str, sender: Connection) -> None:
    chance = random.Random(label)
    for number in count():
        match chance.choice(["advance", "advance", "breach", "push"]):
            case "advance":
                sender.send(advance(graph, f"{label}.{number}"))
            case "breach":
                sender.send(breach(graph))
            case "push":
                sender.send(push(graph, mirror))


def start(graph: gstore.Graph, mirror: Path, label: str) -> Writer:
    receiver, sender = FORK.Pipe(duplex=False)
    process = FORK.Process(target=work_until_killed, args=(graph, mirror, label, sender), daemon=True)
    process.start()
    sender.close()
    return Writer(process, receiver)


def kill(writer: Writer) -> list[Acknowledged]:
    writer.process.kill()
    writer.process.join()
    acknowledged = []
    with writer.receiver:
        while True:
            try:
                acknowledged.append(writer.receiver.recv())
            except EOFError:
                return acknowledged


def assert_whole(graph: gstore.Graph, first: int) -> None:
    """Each revision from `first` on is one whole turn after the one before."""
    for turn, revision in enumerate(range(first, graph.head + 1)):
        view = graph.view(revision)
        assert all((view.variables[name].numpy() == turn).all() for name in VARIABLES)
        assert view.match(f"{activation(turn)}(_)") and not view.match(f"{activation(turn + 1)}(_)")
        assert view.rules == RULES


def race_and_kill(store: gstore.Store, rounds: int, seed: int) -> Counter[str]:
    """In each round, kill one of the writers and start another. Returns how many jobs were acknowledged."""
    chance = random.Random(seed)
    graph = store.load("model", MODEL)
    with graph.mutate() as m:
        m.set_rules(RULES)
        set_turn(m, 0)
    first = graph.head
    with tempfile.TemporaryDirectory() as scratch:
        mirror = Path(scratch, "mirror.db")
        acknowledged = [advance(graph, "first"), breach(graph), push(graph, mirror)]  # writers inherit the imports
        writers = [start(graph, mirror, f"{seed}.{label}") for label in range(WRITERS)]
        try:
            for label in range(WRITERS, WRITERS + rounds):
                victim = chance.choice(writers)
                assert victim.receiver.poll(60), "the writer could not write, so a lock may be stuck"
                time.sleep(chance.uniform(0, 0.08))
                writers.remove(victim)
                acknowledged += kill(victim)
                assert victim.process.exitcode == -9, "the writer failed by itself"
                writers.append(start(graph, mirror, f"{seed}.{label}"))
        finally:
            for writer in writers:
                acknowledged += kill(writer)
        assert all(writer.process.exitcode == -9 for writer in writers), "a writer failed by itself"

        logged = {Acknowledged("commits", entry.number, entry.message) for entry in graph.log()}
        assert {each for each in acknowledged if each.job == "commits"} <= logged
        assert_whole(graph, first)
        with gstore.open(mirror) as pushed:
            assert pushed["model"].head >= max(each.revision for each in acknowledged if each.job == "pushes")
            graph.push(pushed, create=True)
            assert pushed.verify()["model"] == store.verify()["model"]
    return Counter(each.job for each in acknowledged)
