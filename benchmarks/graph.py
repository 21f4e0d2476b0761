"""The benchmark's graph, and what its tasks share.

The graph is shaped like a training job's: towers of 500 gated residual layers with distinct weights, a while loop
after every tenth, gradients, one learning rate that every layer reads, long scoped names, and shuffled nodes.
"""

import multiprocessing
import random
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

LAYERS = 500
NODES_PER_TOWER = 12 * LAYERS + 13 * (LAYERS // 10) + 2
TEMPLATE = "tower_####"  # the tower's number is put in its place, in names and in weights
WRITERS = 8
COMMITS_PER_WRITER = 200
ADDED_NODES = 100_000


class Setting(NamedTuple):
    folder: Path
    nodes: int
    postgres: str

    @property
    def file(self) -> Path:
        return self.folder / "graph.pb"

    @property
    def towers(self) -> list[str]:
        return [f"tower_{number:04}" for number in range(-(-self.nodes // NODES_PER_TOWER))]

    @property
    def probe(self) -> str:
        return f"{self.towers[0]}/encoder/layer_4/out"

    @property
    def output(self) -> str:
        return f"{self.towers[0]}/logits"

    def additions(self, count: int) -> list[tuple[str, str]]:
        """Return some nodes, each with a name for a new node that is to read it."""
        return [(source, f"{source}/added_{number}") for number, source in enumerate(self.sample(count))]

    def chain(self) -> list[tuple[str, str]]:
        """Return the same for a long chain of new nodes."""
        return list(pairwise([self.probe, *(f"chain/link_{number}" for number in range(ADDED_NODES))]))

    def sample(self, count: int) -> list[str]:
        chance, towers = random.Random(time.time_ns()), self.towers
        ends = ["out", "dense/MatMul", "dense/kernel", "dense/kernel/read", "gate/split", "gate/Tanh", "residual/add"]
        return [
            f"{chance.choice(towers)}/encoder/layer_{chance.randrange(LAYERS)}/{chance.choice(ends)}"
            for _ in range(count)
        ]


def each(work: Callable[[Any], object], items: Sequence[Any]) -> dict[str, float]:
    start = time.perf_counter()
    for item in items:
        work(item)
    return {"ms each": 1000 * (time.perf_counter() - start) / len(items)}


def each_after_first(work: Callable[[Any], object], items: Sequence[Any]) -> dict[str, float]:
    """Return the mean time without that of the first item, which pays for imports."""
    work(items[0])
    return each(work, items[1:])


def racing(write: Callable[[Any, list[str]], None], store: object, setting: Setting) -> dict[str, float]:
    """Return the time for each commit while several new processes write to one store, from their start to their end."""
    spawning = multiprocessing.get_context("spawn")
    shares = [setting.sample(COMMITS_PER_WRITER) for _ in range(WRITERS)]
    processes = [spawning.Process(target=write, args=(store, names)) for names in shares]
    start = time.perf_counter()
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    took = time.perf_counter() - start
    assert not any(process.exitcode for process in processes), "a writer failed"
    return {"ms each": 1000 * took / (WRITERS * COMMITS_PER_WRITER)}


def seconds(work: Callable[[], object]) -> float:
    return each(lambda _: work(), [None])["ms each"] / 1000


def megabytes(setting: Setting, prefix: str) -> float:
    return sum(file.stat().st_size for file in setting.folder.glob(f"{prefix}*")) / 2**20


def tower() -> list[dict[str, Any]]:
    nodes: list[dict[str, Any]] = []
    real, whole, chance = {"type": 1}, {"type": 3}, random.Random(0)

    def add(name: str, op: str, *inputs: str, **attrs: Any) -> str:
        attrs = attrs if op in ("Const", "NoOp", "LoopCond") else {"T": real, **attrs}
        nodes.append(
            {"name": name, "op": op, "input": inputs, "attr": attrs, "device": "/device:GPU:0" * (op != "Const")}
        )
        return name

    def constant(name: str, dtype: dict[str, int], content: bytes, dims: list[int], *inputs: str) -> str:
        value = {
            "dtype": dtype["type"],
            "tensor_content": content,
            "tensor_shape": {"dim": [{"size": d} for d in dims]},
        }
        return add(name, "Const", *inputs, dtype=dtype, value={"tensor": value})

    def loop(scope: str, x: str) -> str:
        enter = add(f"{scope}/Enter", "Enter", x, frame_name={"s": scope.encode()}, parallel_iterations={"i": 10})
        merge = add(f"{scope}/Merge", "Merge", enter, f"{scope}/NextIteration", N={"i": 2})
        total = add(
            f"{scope}/Sum", "Sum", merge, constant(f"{scope}/axes", whole, bytes(4) + b"\1\0\0\0", [2], f"^{merge}")
        )
        test = add(f"{scope}/Greater", "Greater", total, constant(f"{scope}/zero", real, bytes(4), [], f"^{merge}"))
        switch = add(f"{scope}/Switch", "Switch", merge, add(f"{scope}/LoopCond", "LoopCond", test))
        inside = add(f"{scope}/Identity", "Identity", f"{switch}:1")
        half = constant(f"{scope}/half", real, b"\0\0\0?", [], f"^{inside}")
        add(f"{scope}/NextIteration", "NextIteration", add(f"{scope}/mul", "Mul", inside, half))
        return add(f"{scope}/Exit", "Exit", switch)

    x, updates, plain = "input", [], {"transpose_a": {"b": False}, "transpose_b": {"b": False}}
    for number in range(LAYERS):
        scope = f"{TEMPLATE}/encoder/layer_{number}"
        noise = bytes(byte & 0xBF for byte in chance.randbytes(54))  # without that bit, no float is a NaN
        kernel = constant(f"{scope}/dense/kernel", real, TEMPLATE.encode() + noise, [4, 4])
        read = add(f"{kernel}/read", "Identity", kernel)
        axis = constant(f"{scope}/gate/axis", whole, b"\1\0\0\0", [])
        split = add(
            f"{scope}/gate/split",
            "Split",
            axis,
            add(f"{scope}/dense/MatMul", "MatMul", x, read, **plain),
            num_split={"i": 2},
        )
        halves = add(f"{scope}/gate/Sigmoid", "Sigmoid", split), add(f"{scope}/gate/Tanh", "Tanh", f"{split}:1")
        gated = add(f"{scope}/gate/concat", "ConcatV2", *halves, axis, N={"i": 2}, Tidx=whole)
        x = add(f"{scope}/out", "Identity", add(f"{scope}/residual/add", "AddV2", x, gated), f"^{read}")
        gradient = add(f"gradients/{scope}/dense/MatMul_grad/MatMul", "MatMul", x, read, **plain)
        updates.append("^" + add(f"train/update_{scope}/mul", "Mul", gradient, "learning_rate"))
        x = loop(f"{scope}/while", x) if number % 10 == 9 else x
    add(f"{TEMPLATE}/logits", "Identity", x)
    add(f"train/{TEMPLATE}", "NoOp", *updates)
    chance.shuffle(nodes)
    return nodes


def write(setting: Setting) -> None:
    from gstore.proto import GraphDef

    inputs = [
        {"name": name, "op": "Placeholder", "attr": {"dtype": {"type": 1}}} for name in ("input", "learning_rate")
    ]
    template = GraphDef(node=tower()).SerializeToString(deterministic=True)
    with setting.file.open("wb") as file:
        file.write(GraphDef(node=inputs).SerializeToString())
        file.writelines(template.replace(TEMPLATE.encode(), name.encode()) for name in setting.towers)
        file.write(GraphDef(versions={"producer": 1987}).SerializeToString())
