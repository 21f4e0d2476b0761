"""The store that every job starts from, and the names that the jobs use for things in it."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import gstore
from gstore import proto

ACTIVATIONS = ("Relu", "Relu6", "Sigmoid", "Tanh")
SIGNATURE = "serving_default"


class Subject:
    """A model's two exports, loaded into a store with this history:

    net       Monday, and then an update from Tuesday
    old       a fork of Monday
    trial     a fork of Monday, with an activation changed and then an output renamed
    rival     a fork of Monday, with that activation moved to a device
    frozen    a fork of Monday, frozen, so that its main graph has the model's nodes
    serving   a fork of Monday, with an output renamed, frozen and folded

    `words` has the paths, nodes, keys and other texts that the jobs refer to by name.
    """

    def __init__(self, exports: Path, folder: Path, target: str) -> None:
        """Fill the new store `target`, and write the files that jobs read into `folder`."""
        self.target = target
        self.words = {"monday": str(exports / "monday"), "tuesday": str(exports / "tuesday")}
        with gstore.open(target) as store, warnings.catch_warnings(action="ignore", category=gstore.GraphWarning):
            net = store.load("net", self.words["monday"])
            net.tag("monday")
            frozen = net.fork("frozen")
            with frozen.mutate("Freeze") as m:
                m.freeze(SIGNATURE)
            self.words |= _in_model(net.view()) | _in_frozen(frozen.view())
            self.words |= self._write_files(net, folder)
            self._make_history(net)

    def _make_history(self, net: gstore.Graph) -> None:
        """Make the other forks, and then update their origin."""
        net.fork("old")
        trial = net.fork("trial")
        with trial.mutate("Try ELU") as m:
            self._body_of_activation(m).set_op(self.words["inner"], "Elu")
        with net.fork("rival").mutate("Move") as m:
            self._body_of_activation(m).set_device(self.words["inner"], "/cpu:0")
        serving = net.fork("serving")
        for graph in (trial, serving):
            with graph.mutate("Rename the output") as m:
                m.rename_output(self.words["output_key"], "answer")
        with serving.mutate("Freeze") as m:
            m.freeze(SIGNATURE)
        with serving.mutate("Fold") as m:
            m.fold_constants()
            m.fold_batch_norms()
        net.update(self.words["tuesday"])

    def _body_of_activation(self, m: gstore.Mutation) -> gstore.Mutation:
        """Return the mutation of the body that holds the chosen activation."""
        return m.function(self.words["function"]) if self.words["function"] else m

    def _write_files(self, net: gstore.Graph, folder: Path) -> dict[str, str]:
        """Write the files that jobs read, and return their paths."""
        paths = {
            "script": folder / "edits.json",
            "rules": folder / "rules.json",
            "head": folder / "head.pb",
            "values": folder / "values.npy",
            "remote": folder / "remote.db",
        }
        paths["script"].write_text(json.dumps([{"do": "set_op", "node": self.words["node"], "op": "Elu"}]))
        paths["rules"].write_text(json.dumps({"deny_ops": ["*PyFunc*"], "deny": ["Log(Softmax(x))"]}))
        nodes = [
            {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": 1}}},
            {"name": "y", "op": "Neg", "input": ["x"], "attr": {"T": {"type": 1}}},
        ]
        paths["head"].write_bytes(proto.GraphDef(node=nodes).SerializeToString())
        if "variable" in self.words:
            np.save(paths["values"], net.view().variables[self.words["variable"]].numpy() + 1)
        net.push(paths["remote"], create=True)
        return {word: str(path) for word, path in paths.items()}

    def namespace(self, store: gstore.Store) -> dict[str, Any]:
        """Return what a statement can name: the words, the graphs, and the views `model` and `view`."""
        views = {"model": store["net"].view(), "view": store["frozen"].view()}
        return {"gstore": gstore, "np": np, "Path": Path, "store": store, **self.words, **store, **views}


def _middle_activation(view: gstore.View) -> gstore.Node:
    """Return the middle node among those of the view's commonest activation."""
    nodes = max((view.find(op=op) for op in ACTIVATIONS), key=len)
    return nodes[len(nodes) // 2]


def _in_model(view: gstore.View) -> dict[str, str]:
    """Return the signature's keys, an activation by its flat name and where it is stored, and the largest variable."""
    signature = view.signature_defs[SIGNATURE]
    activation = _middle_activation(view.flatten())
    function, inner = activation.origin
    words = {
        "input_key": min(signature.inputs),
        "output_key": min(signature.outputs),
        "flat_node": activation.name,
        "function": function,
        "inner": inner,
        "any_function": function or next(iter(view.functions)),
    }
    if view.variables:
        words["variable"] = max(view.variables.values(), key=lambda variable: variable.size or 0).name
    return words


def _in_frozen(view: gstore.View) -> dict[str, str]:
    """Return an activation with its op and its source, a scope, and the input and the output of the frozen model."""
    signature = view.signature_defs[SIGNATURE]
    activation = _middle_activation(view)
    return {
        "node": activation.name,
        "op": activation.op,
        "source": activation.regular_fanins[0].node,
        "scope": next(name for name in view if "/" in name).partition("/")[0],
        "input": signature.inputs[min(signature.inputs)].name.partition(":")[0],
        "output": signature.outputs[min(signature.outputs)].name.partition(":")[0],
    }
