"""The same jobs without gstore: on the file itself, with rustworkx, and in the graph database LadybugDB."""

import os
from collections.abc import Callable
from typing import Any

from graph import Setting, each, megabytes, seconds


def parsed(setting: Setting) -> Any:
    from tensorboard.compat.proto import graph_pb2  # so that no peer pays for importing gstore

    return graph_pb2.GraphDef.FromString(setting.file.read_bytes())


def producer(tensor: str) -> str:
    return tensor.removeprefix("^").split(":")[0]


def file_scan(setting: Setting) -> None:
    probe = setting.probe
    assert [node.name for node in parsed(setting).node for tensor in node.input if producer(tensor) == probe]


def rewriting(setting: Setting, edit: Callable[[Any], None]) -> None:
    """Parse the file, change the message, and write it durably."""
    graph = parsed(setting)
    edit(graph)
    with (setting.folder / "rewritten.pb").open("wb") as file:
        file.write(graph.SerializeToString())
        os.fsync(file.fileno())


def timed_rewrite(setting: Setting, edit: Callable[[Any], None]) -> dict[str, float]:
    return {"seconds": seconds(lambda: rewriting(setting, edit))}


def file_rewrite(setting: Setting) -> None:
    def move_one(graph: Any) -> None:
        graph.node[0].device = "/cpu:0"

    rewriting(setting, move_one)


def file_build(setting: Setting) -> dict[str, float]:
    def add_chain(graph: Any) -> None:
        for source, name in setting.chain():
            node = graph.node.add(name=name, op="Relu", input=[source])
            node.attr["T"].type = 1

    return timed_rewrite(setting, add_chain)


def file_move(setting: Setting) -> dict[str, float]:
    def move_products(graph: Any) -> None:
        for product in (node for node in graph.node if node.op == "MatMul"):
            product.device = "/cpu:1"

    return timed_rewrite(setting, move_products)


def file_extract(setting: Setting) -> dict[str, float]:
    def keep_one_tower(graph: Any) -> None:
        unreached = {node.name: node for node in graph.node}
        needed = [unreached.pop(setting.output)]
        for node in needed:  # the list grows
            needed += [unreached.pop(name) for name in map(producer, node.input) if name in unreached]
        graph.CopyFrom(type(graph)(node=needed, versions=graph.versions))

    return timed_rewrite(setting, keep_one_tower)


def rustworkx_order(setting: Setting) -> None:
    import rustworkx

    nodes, graph = parsed(setting).node, rustworkx.PyDiGraph()
    names = [node.name for node in nodes]
    numbers = dict(zip(names, graph.add_nodes_from(names), strict=True))
    closers = {numbers[node.name] for node in nodes if node.op == "NextIteration"}
    edges = ((numbers[producer(tensor)], consumer) for consumer, node in enumerate(nodes) for tensor in node.input)
    graph.add_edges_from_no_data([edge for edge in edges if edge[0] not in closers])
    assert len([names[number] for number in rustworkx.topological_sort(graph)]) == len(nodes)


def ladybug(setting: Setting) -> Any:
    from ladybug import Connection, Database

    return Connection(Database(str(setting.folder / "ladybug")))


def ladybug_load(setting: Setting) -> dict[str, float]:
    import pyarrow

    for file in setting.folder.glob("ladybug*"):
        file.unlink()
    names, ops, devices, definitions, sources, consumers, ports, slots = ([] for _ in range(8))
    for node in parsed(setting).node:
        names.append(name := node.name)
        ops.append(node.op)
        devices.append(node.device)
        definitions.append(node.SerializeToString())
        for slot, tensor in enumerate(node.input):
            sources.append(producer(tensor))
            consumers.append(name)
            ports.append(-1 if tensor[0] == "^" else int(tensor.partition(":")[2] or 0))
            slots.append(slot)
    database = ladybug(setting)
    database.execute("CREATE NODE TABLE Node(name STRING PRIMARY KEY, op STRING, device STRING, definition BLOB)")
    database.execute("CREATE REL TABLE Feeds(FROM Node TO Node, port INT64, slot INT64)")
    for table, columns in (("Node", [names, ops, devices, definitions]), ("Feeds", [sources, consumers, ports, slots])):
        database.execute(f"COPY {table} FROM $rows", {"rows": pyarrow.table(columns, names=list("abcd"))})
    database.execute("CHECKPOINT")
    return {"disk MB": megabytes(setting, "ladybug")}


def ladybug_lookup(setting: Setting) -> dict[str, float]:
    database = ladybug(setting)
    queries = [
        f"MATCH (n:Node {{name: $name}}){arrow}(m) RETURN n.op, m.name, e.port, e.slot"
        for arrow in ("<-[e:Feeds]-", "-[e:Feeds]->")
    ]
    return each(
        lambda name: [database.execute(query, {"name": name}).get_all() for query in queries], setting.sample(1000)
    )


def ladybug_commit(setting: Setting) -> dict[str, float]:
    database, query = ladybug(setting), "MATCH (n:Node {name: $name}) SET n.device = '/cpu:1'"
    return each(lambda name: database.execute(query, {"name": name}), setting.sample(300))
