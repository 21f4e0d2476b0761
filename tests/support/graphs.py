"""Small graphs for tests."""

from contextlib import contextmanager
from pathlib import Path

import pytest

import gstore
from gstore import proto
from gstore.tf.checkpoint import index

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/classifier.pb"
FLOAT, INT = {"type": 1}, {"type": 3}


def node(spec, device="", **attrs):
    """Return a NodeDef. `spec` is "name Op input ...", and the op defaults to NoOp."""
    name, op, *inputs = spec.split() if " " in spec else (spec, "NoOp")
    return proto.NodeDef(name=name, op=op, input=inputs, device=device, attr=attrs)


def graph_def(*nodes):
    """Return a GraphDef of the nodes, each of which is a NodeDef or a spec for `node`."""
    return proto.GraphDef(
        node=[node(each) if isinstance(each, str) else each for each in nodes], versions={"producer": 1987}
    )


def floats(*specs):
    """Return a node for each spec, with the attribute that makes it float."""
    return [node(spec, **{"dtype" if spec.split()[1] in ("Placeholder", "Const") else "T": FLOAT}) for spec in specs]


def located(spec, target):
    """Return a float node that is colocated with `target`."""
    return node(spec, T=FLOAT, _class={"list": {"s": [f"loc:@{target}".encode()]}})


def loop(scope, source, body=None):
    """Return the nodes of a while loop that ends at `scope`/exit. `body` is what feeds its NextIteration."""
    return [
        node(f"{scope}/enter Enter {source}", T=FLOAT, frame_name={"s": scope.encode()}),
        node(f"{scope}/merge Merge {scope}/enter {scope}/next", T=FLOAT, N={"i": 2}),
        node(f"{scope}/cond LoopCond {scope}/merge"),
        *floats(f"{scope}/switch Switch {scope}/merge {scope}/cond", f"{scope}/body Identity {scope}/switch:1"),
        *floats(f"{scope}/next NextIteration {body or f'{scope}/body'}", f"{scope}/exit Exit {scope}/switch"),
    ]


def with_function():
    """Return a GraphDef that calls `f`, a function with two results and a control result, and has an unused one."""
    graph = graph_def(*floats("x Placeholder"), "call f x")
    arguments = {"input_arg": [{"name": "a", **FLOAT}], "output_arg": [{"name": "y", **FLOAT}, {"name": "ids", **INT}]}
    graph.library.function.add(
        signature={"name": "f", "control_output": ["effect"], **arguments},
        node_def=[
            *floats("relu Relu a", "unique Unique relu:activations:0", "same Identity unique:y:0"),
            node("effect NoOp ^a"),
        ],
        ret={"y": "same:output:0", "ids": "unique:idx:0"},
        control_ret={"effect": "effect"},
    )
    graph.library.function.add(signature={"name": "unused"})
    return graph


def meta_graph():
    """Return a meta graph whose variable `w` and output `y` are named in every place where a file holds names."""
    variable = proto.VariableDef(variable_name="w:0", initializer_name="w/Assign", snapshot_name="w/read:0")
    context = proto.CondContextDef(
        context_name="y",
        pred_name="x:0",
        pivot_name="x:0",
        values_def={"values": ["y:0"], "external_values": {"w:0": "y:0"}},
    )
    nested = proto.WhileContextDef(pivot_name="y:0", loop_exit_names=["y:0"], nested_contexts=[{"cond_ctxt": context}])
    asset = proto.AssetFileDef(tensor_info={"name": "zero:0"}, filename="y")
    sparse = {"composite_tensor": {"components": [{"coo_sparse": {"values_tensor_name": "y:0"}}]}}
    graph = graph_def(
        *floats("x Placeholder", "zero Const"),
        node("w VariableV2", dtype=FLOAT, shared_name={"s": b"w"}),
        located("w/Assign Assign w zero", "w"),
        located("w/read Identity w", "w"),
        *floats("y Mul x w/read", "loss Neg y"),
        "save NoOp ^w",
    )
    graph.debug_info.name_to_trace_id["y@"] = 7
    return proto.MetaGraphDef(
        meta_info_def={"tags": ["serve"]},
        graph_def=graph,
        saver_def={"restore_op_name": "save", "save_tensor_name": "w:0"},
        signature_def={
            "serve": {"inputs": {"x": {"name": "x:0"}}, "outputs": {"y": {"name": "y:0"}, "sparse": sparse}}
        },
        asset_file_def=[asset],
        collection_def={
            "losses": {"node_list": {"value": ["loss:0", "y:0"]}},
            "variables": {"bytes_list": {"value": [variable.SerializeToString()]}},
            "while_context": {"bytes_list": {"value": [nested.SerializeToString()]}},
            "queue_runners": {"bytes_list": {"value": [proto.QueueRunnerDef(queue_name="w").SerializeToString()]}},
            "saved_model_assets": {
                "any_list": {
                    "value": [
                        {"type_url": "type.googleapis.com/tensorflow.AssetFileDef", "value": asset.SerializeToString()}
                    ]
                }
            },
            "notes": {"bytes_list": {"value": [b"see loss"]}},
        },
    )


def saved_model(folder):
    """Write a SavedModel with two meta graphs and an empty checkpoint, and return its message."""
    other = proto.MetaGraphDef(meta_info_def={"tags": ["train", "gpu"]}, graph_def=graph_def("only"))
    message = proto.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph(), other])
    (folder / "variables").mkdir(parents=True)
    (folder / "assets").mkdir()
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())
    (folder / "variables/variables.index").write_bytes(index.write([]))
    (folder / "fingerprint.pb").write_bytes(b"fingerprint")
    return message


def inputs(view):
    """Return each node's inputs as one string, by the node's name."""
    return {name: " ".join(each.inputs) for name, each in view.items()}


def commit(graph, *edits, **options):
    """Commit edits in one mutation, and return it. Each edit is a method's name and its arguments."""
    with graph.mutate(options.pop("message", ""), **options) as m:
        for verb, *arguments in edits:
            getattr(m, verb)(*arguments)
    return m


def commit_unchecked(graph, *edits, **options):
    """Commit edits like `commit`, under TensorFlow's bare rules only. They may leave the graph wrong."""
    return commit(graph, *edits, check=False, **options)


@contextmanager
def refused(kind, *words):
    """Assert that the block raises an Error of this kind, whose message has all the words."""
    with pytest.raises(gstore.Error) as caught:
        yield caught
    assert caught.value.kind == kind, caught.value
    for word in words:
        assert word in str(caught.value)
