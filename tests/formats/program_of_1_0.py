"""A program written against release 1.0, for the store of that release. program_of_1_0.txt is what 1.0 printed.

It takes the store's location, and "read" or "write". Neither file may change.
"""

import json
import subprocess
import sys
import warnings

import numpy

import gstore


def command(*arguments):
    line = [sys.executable, "-m", "gstore", "--store", sys.argv[1], *arguments]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


def read(store):
    net = store["net"]
    view = net.view("original")
    node = view["hidden/MatMul"]
    print(sorted(store), net.head, net.tags, store["fork"].forked_from, len(view))
    print(node.op, node.inputs, node.regular_fanins, node.regular_fanouts, node.output_types, dict(node.attrs))
    print(numpy.asarray(view["hidden/kernel"].attrs["value"]).shape, [each.name for each in view.find("*/Bias*")])
    print(view.topological_order(), view.ancestors("hidden/Relu", depth=2), view.path("features", "hidden/Relu"))
    print(view.subgraph_signature(["hidden/MatMul", "hidden/BiasAdd"]), view.summary().ops)
    print({name: frame.name for name, frame in store["repaired"].view().frames().items()})
    print({name: list(body) for name, body in store["functions"].view().functions.items()})
    print([(entry.number, entry.message) for entry in net.log("checked", limit=3)], net.revision(32).edits)
    print({field: each.revision.number for field, each in net.blame("checked").items()}, net.diff(1, 4).stat())
    print(store.sql("SELECT op, count(*) FROM v_nodes WHERE graph = ? GROUP BY op ORDER BY op LIMIT 2", ["net"]))
    print(store.verify()["net"])
    print(command("find", "net@1", "--op", "MatMul").split(), json.loads(command("info", "net", "--json"))["nodes"])


def write(store):
    trial = store["net"].fork("trial", 1)
    stale = trial.view()
    with trial.mutate("Try Elu", author="ada") as m:
        m.rewire("hidden/Relu", m.build("hidden/Elu", "Elu", "hidden/BiasAdd"))
        m.remove("hidden/Relu", "check/Assert/Assert")
        report = m.prune(["probabilities"])
    print(m.revision, sorted(report.bypassed), list(trial.view()))
    for edit, options in [(("remove_node", "features"), {}), (("set_op", "output/MatMul", "Mul"), {"base": stale})]:
        try:
            with trial.mutate(**options) as m:
                getattr(m, edit[0])(*edit[1:])
        except gstore.Error as error:
            print(type(error).__name__, error.kind, error.nodes[0])
    print(trial.revert(2), bool(trial.diff(1)), trial.update(store["net"].view(5).to_graph_def()))
    print(json.loads(command("rename", "saved", "y", "z", "--json"))["revision"], "z" in store["saved"].view())
    store.drop("trial")
    print(sorted(store.verify()), [name for name, _ in store.dropped()])


if __name__ == "__main__":
    target, job = sys.argv[1:]
    warnings.simplefilter("ignore", gstore.GraphWarning)
    with gstore.open(target, readonly=job == "read") as opened:
        {"read": read, "write": write}[job](opened)
