"""A large generated SavedModel, unlike the towers of the other benchmarks.

Half of it is wide: thousands of short columns read the one input, and one AddN sums them. The other half is one deep
chain, an unrolled recurrence with shared weights, flat names and a call now and then. Every node has its shapes
annotated, and the nodes are stored in the order in which they run.
"""

import random
import struct
from pathlib import Path
from typing import Any

from gstore import proto

FLOAT = {"type": 1}
FEATURES = 16
UNITS = 4
NODES_PER_COLUMN = 9
NODES_PER_STEP = 3
STEPS_PER_CALL = 100


def shape(*sizes: int) -> dict[str, Any]:
    """Return the fields of a TensorShapeProto."""
    return {"dim": [{"size": size} for size in sizes]}


class Builder:
    """Collects the nodes and functions of the model. `seed` decides the weights."""

    def __init__(self, seed: int) -> None:
        self.graph = proto.GraphDef(versions={"producer": 1987})
        self._chance = random.Random(seed)

    def add(self, name: str, op: str, inputs: list[str], sizes: tuple[int, ...] = (-1, UNITS), **attrs: Any) -> str:
        """Add a node with one output of these sizes, and return its name. Without attributes, it gets `T`."""
        annotation = {"_output_shapes": {"list": {"shape": [shape(*sizes)]}}}
        self.graph.node.add(name=name, op=op, input=inputs, attr=(attrs or {"T": FLOAT}) | annotation)
        return name

    def weights(self, name: str, *sizes: int) -> str:
        """Add a constant vector or matrix of random positive numbers."""
        count = sizes[0] * sizes[1] if len(sizes) == 2 else sizes[0]
        content = struct.pack(f"<{count}f", *(self._chance.uniform(0.1, 1) for _ in range(count)))
        tensor = {"dtype": FLOAT["type"], "tensor_shape": shape(*sizes), "tensor_content": content}
        return self.add(name, "Const", [], sizes, dtype=FLOAT, value={"tensor": tensor})

    def column(self, scope: str, features: str) -> str:
        """Add a dense layer with a batch norm."""
        kernel = self.weights(f"{scope}/kernel", FEATURES, UNITS)
        read = self.add(f"{scope}/read", "Identity", [kernel], (FEATURES, UNITS))
        product = self.add(f"{scope}/MatMul", "MatMul", [features, read])
        scale = self.add(f"{scope}/Rsqrt", "Rsqrt", [self.weights(f"{scope}/variance", UNITS)], (UNITS,))
        scaled = self.add(f"{scope}/mul", "Mul", [product, scale])
        shifted = self.add(f"{scope}/add", "AddV2", [scaled, self.weights(f"{scope}/offset", UNITS)])
        return self.add(f"{scope}/Relu", "Relu", [shifted])

    def step(self, number: int, state: str) -> str:
        """Add one step of the recurrence."""
        product = self.add(f"MatMul_{number}", "MatMul", [state, "recurrent_kernel"])
        biased = self.add(f"BiasAdd_{number}", "BiasAdd", [product, "recurrent_bias"])
        return self.add(f"Tanh_{number}", "Tanh", [biased])

    def call(self, number: int, state: str) -> str:
        """Add a function of two nodes, and a call of it."""
        name = f"gate_of_step_{number}_fn"
        self.graph.library.function.add(
            signature={"name": name, "input_arg": [{"name": "x"} | FLOAT], "output_arg": [{"name": "y"} | FLOAT]},
            node_def=[
                {"name": "gate", "op": "Sigmoid", "input": ["x"], "attr": {"T": FLOAT}},
                {"name": "mul", "op": "Mul", "input": ["x", "gate:y:0"], "attr": {"T": FLOAT}},
            ],
            ret={"y": "mul:z:0"},
        )
        types = {"list": {"type": [FLOAT["type"]]}}
        return self.add(f"call_{number}", "PartitionedCall", [state], Tin=types, Tout=types, f={"func": {"name": name}})


def saved_model(nodes: int, seed: int) -> proto.SavedModel:
    """Return a model of about so many nodes."""
    builder = Builder(seed)
    fed = {"shape": shape(-1, FEATURES)}
    features = builder.add("features", "Placeholder", [], (-1, FEATURES), dtype=FLOAT, shape=fed)
    columns = [builder.column(f"column_{number}", features) for number in range(nodes // 2 // NODES_PER_COLUMN)]
    state = builder.add("sum", "AddN", columns, T=FLOAT, N={"i": len(columns)})
    builder.weights("recurrent_kernel", UNITS, UNITS)
    builder.weights("recurrent_bias", UNITS)
    for number in range(nodes // 2 // NODES_PER_STEP):
        state = builder.step(number, state)
        if number % STEPS_PER_CALL == 0:
            state = builder.call(number, state)
    scores = builder.add("scores", "Softmax", [state])

    signature = {
        "inputs": {"features": {"name": f"{features}:0", "dtype": FLOAT["type"], "tensor_shape": shape(-1, FEATURES)}},
        "outputs": {"scores": {"name": f"{scores}:0", "dtype": FLOAT["type"], "tensor_shape": shape(-1, UNITS)}},
        "method_name": "tensorflow/serving/predict",
    }
    meta_graph = proto.MetaGraphDef(
        meta_info_def={"tags": ["serve"]}, graph_def=builder.graph, signature_def={"serving_default": signature}
    )
    return proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])


def write(folder: Path, nodes: int) -> None:
    """Write the model as `monday`, and with other weights as `tuesday`."""
    for seed, day in enumerate(["monday", "tuesday"]):
        (folder / day).mkdir()
        (folder / day / "saved_model.pb").write_bytes(saved_model(nodes, seed).SerializeToString())
