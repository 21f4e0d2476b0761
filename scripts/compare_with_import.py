#!/usr/bin/env python3
"""Compare `view.check()` with `tf.import_graph_def` on graphs that have one seeded random edit each.

    scripts/compare_with_import.py --edits 100 model.pb saved_model/

A small convolutional net is always among the graphs. The exit status is 1 if there is a miss or a false error.
"""

import argparse
import itertools
import os
import random
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

import gstore

GraphDef = tf.compat.v1.GraphDef
NodeDef = tf.compat.v1.NodeDef

MOST_NODES = 150  # of a larger graph, only what some random nodes depend on is used
EDITS_PER_PART = 15
GRAPH_NUMBERS = itertools.count()
SIMILAR_OPS = [
    ["Relu", "Tanh", "Identity", "Softmax", "L2Loss", "Neg", "Squeeze", "ZerosLike", "MatrixInverse", "Diag", "LRN"],
    ["Add", "AddV2", "Mul", "Sub", "RealDiv", "BiasAdd", "MatMul", "BatchMatMulV2", "ReluGrad", "TanhGrad", "Cross"],
    ["Conv2D", "DepthwiseConv2dNative"],
    ["MaxPool", "AvgPool"],
    ["Sum", "Mean", "Max", "ArgMax", "Cumsum", "ExpandDims", "Reshape", "Tile", "Transpose", "Pad", "ReverseV2"],
    ["Select", "SelectV2"],
    ["Shape", "Size", "Rank"],
]
FILE_OP_WORDS = ("Save", "Restore", "Checkpoint", "File", "Write", "Reader", "Dataset", "Iterator", "StatefulPart")
ATTRIBUTE_TEXTS = [[b"SAME", b"VALID", b"EXPLICIT"], [b"NHWC", b"NCHW", b"NDHWC"]]


class Verdict(Enum):
    """How the check and the import compare on one graph."""

    BOTH_ACCEPT = "both accept"
    BOTH_REFUSE = "both refuse"
    FAILS_LATER = "only check refuses, and the node fails to run"
    MISS = "miss"  # only the import refuses
    FALSE_ERROR = "false error"  # only check refuses, and the node runs


class Outcome(NamedTuple):
    """The verdict on one edit, with the edit's description and the reason of whoever refused it."""

    verdict: Verdict
    edit: str
    reason: str


def convolutional_net() -> GraphDef:
    """Build a small image classifier with batch normalization, pooling and a version 1 branch."""
    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.float32, [None, 12, 12, 3], "image")
        padded = tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]])
        x = tf.nn.bias_add(tf.nn.conv2d(padded, np.ones([3, 3, 3, 4], "float32"), 1, "VALID"), np.ones(4, "float32"))
        for is_training in (False, True):
            scale, offset, mean, variance = (tf.constant(np.ones(4, "float32")) for _ in range(4))
            x, *_ = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=is_training)
            x = tf.nn.depthwise_conv2d(tf.nn.relu(x), np.ones([2, 2, 4, 1], "float32"), [1, 1, 1, 1], "SAME")
        x = tf.concat([tf.nn.max_pool2d(x, 2, 2, "VALID"), tf.nn.avg_pool2d(x, 2, 2, "SAME")], 3)
        x = tf.reshape(tf.reduce_mean(x, [1, 2], keepdims=True), [-1, 8])
        off, on = tf.raw_ops.Switch(data=x, pred=tf.compat.v1.placeholder(tf.bool, [], "flag"))
        x, _ = tf.raw_ops.Merge(inputs=[off * np.ones(8, "float32"), tf.matmul(on, np.ones([8, 8], "float32"))])
        tf.argmax(tf.nn.softmax(tf.matmul(x, np.ones([8, 5], "float32"))), 1)
    return graph.as_graph_def()


def source_of(text: str) -> str:
    """Return the name of the node that an input reads."""
    return text.lstrip("^").partition(":")[0]


def random_part(graph: GraphDef, chance: random.Random) -> GraphDef:
    """Return a small graph itself, and of a large one some random nodes with all that they depend on."""
    if len(graph.node) <= MOST_NODES:
        return graph
    by_name = {node.name: node for node in graph.node}
    kept: set[str] = set()
    for start in chance.sample(sorted(by_name), MOST_NODES):
        found, pending = set(kept), [start]
        while pending and len(found) <= MOST_NODES:
            node = by_name[pending.pop()]
            if node.name not in found:
                found.add(node.name)
                colocations = node.attr["_class"].list.s if "_class" in node.attr else []
                pending += [*map(source_of, node.input), *(each.decode()[len("loc:@") :] for each in colocations)]
        if len(found) <= MOST_NODES:
            kept = found
    nodes = [node for node in graph.node if node.name in kept]
    return GraphDef(node=nodes, library=graph.library, versions=graph.versions)


def other_numbers(numbers: list[int], chance: random.Random) -> list[int]:
    """Return a list that has one number more, one fewer, or one changed."""
    changed = list(numbers)
    at = chance.randrange(len(numbers) or 1)
    way = chance.choice(["insert", "remove", "change", "change"]) if numbers else "insert"
    if way == "insert":
        changed.insert(at, chance.choice([1, 2]))
    elif way == "remove":
        del changed[at]
    else:
        changed[at] = chance.choice([-1, 0, 1, 2, 3, changed[at] + 1])
    return changed


def rewire(node: NodeDef, imported: tf.Graph, chance: random.Random) -> str | None:
    """Make an input read another tensor of its type. Return a description, or None if there is no such edit."""
    inputs = imported.get_operation_by_name(node.name).inputs
    if not inputs:
        return None
    position = chance.randrange(len(inputs))
    tensors = [tensor for operation in imported.get_operations() for tensor in operation.outputs]
    other = chance.choice([tensor for tensor in tensors if tensor.dtype == inputs[position].dtype])
    node.input[position] = other.name
    return f"input {position} reads {other.name} {other.shape}"


def change_attribute(node: NodeDef, imported: tf.Graph, chance: random.Random) -> str | None:
    """Give an attribute another value. Return a description, or None if there is no such edit."""
    declared = [attr for attr in imported.get_operation_by_name(node.name).op_def.attr if attr.name in node.attr]
    if not declared:
        return None
    attr = chance.choice(declared)
    value = node.attr[attr.name]
    if attr.type == "int":
        value.i = chance.choice([-2, -1, 0, 1, 2, 3, value.i + 1])
    elif attr.type == "bool":
        value.b = not value.b
    elif attr.type == "list(int)":
        value.list.i[:] = other_numbers(list(value.list.i), chance)
    elif attr.type == "shape":
        sizes = other_numbers([dim.size for dim in value.shape.dim], chance)
        value.shape.CopyFrom(tf.TensorShape([None if size < 0 else size for size in sizes]).as_proto())
    elif attr.type == "type" and chance.random() < 0.2:  # nearly all of these are plain type errors
        value.type = chance.choice([tf.float32, tf.float64, tf.int32, tf.int64]).as_datatype_enum
    elif texts := next((texts for texts in ATTRIBUTE_TEXTS if value.s in texts), None):
        value.s = chance.choice(texts)
    else:
        return None
    return f"{attr.name} is {' '.join(str(value).split())}"


def change_constant(node: NodeDef, imported: tf.Graph, chance: random.Random) -> str | None:
    """Give a constant another shape, or other small integers. Return a description, or None for any other node."""
    if node.op != "Const":
        return None
    old = tf.make_ndarray(node.attr["value"].tensor)
    if old.dtype.kind == "i" and 0 < old.size <= 8 and chance.random() < 0.5:
        new = old.copy()
        new.flat[chance.randrange(old.size)] = chance.choice([-2, -1, 0, 1, 2, 5])
    elif old.size:
        new = np.resize(old, [abs(size) for size in other_numbers(list(old.shape), chance)])
    else:
        return None
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(new, node.attr["dtype"].type))
    return f"its value is {new.tolist() if new.size <= 8 else '...'} of shape {list(new.shape)}"


def change_op(node: NodeDef, imported: tf.Graph, chance: random.Random) -> str | None:
    """Give a node a similar op, and drop the attributes that it lacks. Return a description, or None."""
    similar = next((ops for ops in SIMILAR_OPS if node.op in ops), None)
    if similar is None:
        return None
    node.op = chance.choice(similar)
    declared = {attr.name for attr in imported.op_def_for_type(node.op).attr}
    for key in set(node.attr) - declared:
        del node.attr[key]
    return f"its op is {node.op}"


def edited(graph: GraphDef, imported: tf.Graph, chance: random.Random) -> tuple[GraphDef, str]:
    """Return a copy of a graph with one random edit, and a description of the edit."""
    copy = GraphDef()
    copy.CopyFrom(graph)
    while True:
        node = chance.choice(copy.node)
        op = node.op
        edit = chance.choice([rewire, change_attribute, change_constant, change_op])
        if description := edit(node, imported, chance):
            return copy, f"{op} {node.name!r}: {description}"


def import_graph(graph: GraphDef) -> tf.Graph:
    """Import a graph into TensorFlow, which raises if it refuses it."""
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph, name="")
    return imported


def touches_files(operation: tf.Operation) -> bool:
    """Return whether running an op may read or write the files that the model names, directly or through a call."""
    found, pending = set(), [operation]
    while pending:
        each = pending.pop()
        if each not in found:
            found.add(each)
            pending += [*(tensor.op for tensor in each.inputs), *each.control_inputs]
    return any(word in each.type for each in found for word in FILE_OP_WORDS)


def runs(imported: tf.Graph, view: gstore.View, names: Sequence[str]) -> bool:
    """Return whether TensorFlow can run some nodes together, with ones for each placeholder and each variable."""
    feeds = {}
    for operation in imported.get_operations():
        is_source = operation.type in ("Placeholder", "VariableV2", "ReadVariableOp")
        if is_source and operation.name not in names and operation.outputs[0].dtype.base_dtype.is_numeric:
            [shape] = view[operation.name].output_shapes
            feeds[operation.outputs[0]] = np.ones([1 if size is None else size for size in shape.dims or ()])
    config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=2000)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    operations = [imported.get_operation_by_name(name) for name in names]
    if any(map(touches_files, operations)):
        return False
    try:
        with tf.compat.v1.Session(graph=imported, config=config) as session:
            session.run([operation.outputs or operation for operation in operations], feeds)
    except (tf.errors.OpError, ValueError, TypeError):
        return False
    return True


def judge(store: gstore.Store, graph: GraphDef) -> tuple[Verdict, str]:
    """Return how the check and the import compare on a graph, and the reason of whoever refused it."""
    view = None
    try:
        view = store.load(f"g{next(GRAPH_NUMBERS)}", graph.SerializeToString()).view()
        errors = [fault for fault in view.check() if fault.severity == "error"]
    except gstore.InvalidGraphError as error:
        errors = list(error.faults)
    try:
        imported = import_graph(graph)
    except (ValueError, tf.errors.OpError) as refusal:
        return Verdict.BOTH_REFUSE if errors else Verdict.MISS, " ".join(str(refusal).split())
    if not errors:
        return Verdict.BOTH_ACCEPT, ""
    in_main_graph = [fault for fault in errors if not fault.function]
    all_run = view is not None and len(in_main_graph) == len(errors)
    all_run = all_run and all(runs(imported, view, fault.nodes) for fault in in_main_graph)
    return Verdict.FALSE_ERROR if all_run else Verdict.FAILS_LATER, f"{errors[0].kind}: {errors[0].message}"


def compare(store: gstore.Store, graph: GraphDef, edits: int, seed: str) -> Iterator[Outcome]:
    """Yield the outcome of each of some random edits. Parts of the graph that have an error already are skipped."""
    chance = random.Random(f"{seed} {len(graph.node)}")
    for done in range(0, edits, EDITS_PER_PART):
        part = random_part(graph, chance)
        if not part.node or judge(store, part)[0] is not Verdict.BOTH_ACCEPT:
            continue
        imported = import_graph(part)
        for _ in range(min(EDITS_PER_PART, edits - done)):
            changed, description = edited(part, imported, chance)
            verdict, reason = judge(store, changed)
            yield Outcome(verdict, description, reason)


def read_graph(path: str) -> GraphDef:
    """Read a model's main graph, without the shape annotations, which a commit would bring up to date."""
    with gstore.open(":memory:") as store:
        graph = GraphDef.FromString(store.load("g", path).view().to_graph_def().SerializeToString())
    for node in graph.node:
        node.attr.pop("_output_shapes", None)
    return graph


def main() -> int:
    """Print each edit on which the two differ, and then the count of each verdict."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="files or folders that gstore can load")
    parser.add_argument("--edits", type=int, default=50, help="for each model")
    parser.add_argument("--net-edits", type=int, default=400, help="for the convolutional net")
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()
    warnings.simplefilter("ignore", gstore.GraphWarning)
    counts: Counter[Verdict] = Counter()
    for path in [None, *options.models]:
        graph = read_graph(path) if path else convolutional_net()
        with gstore.open(":memory:") as store:
            outcomes = list(compare(store, graph, options.edits if path else options.net_edits, options.seed))
        for outcome in outcomes:
            counts[outcome.verdict] += 1
            if outcome.verdict not in (Verdict.BOTH_ACCEPT, Verdict.BOTH_REFUSE):
                print(f"{outcome.verdict.name} | {path or 'net'} | {outcome.edit} | {outcome.reason}", flush=True)
    for verdict in Verdict:
        print(f"{counts[verdict]:6} {verdict.value}")
    return int(counts[Verdict.MISS] + counts[Verdict.FALSE_ERROR] > 0)


if __name__ == "__main__":
    sys.exit(main())
