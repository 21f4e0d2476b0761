"""Small SavedModels with checkpoints, made without TensorFlow."""

import checkpoints
import numpy as np
from graphs import FLOAT, ROOT, graph_def, node

from gstore import DType, proto
from gstore.core import elements, tensor

KERAS = ROOT / "examples/monday"
OBJECTS_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def write_checkpoint(folder, arrays):
    """Write arrays, sorted by key, as the checkpoint of the SavedModel in a folder."""
    (folder / "variables").mkdir(parents=True, exist_ok=True)
    checkpoints.write_checkpoint(folder / "variables/variables", **dict(sorted(arrays.items())))


def write_model(folder, meta_graph, arrays):
    """Write a SavedModel of a meta graph and its arrays, and return the folder."""
    write_checkpoint(folder, arrays)
    (folder / "saved_model.pb").write_bytes(proto.SavedModel(meta_graphs=[meta_graph]).SerializeToString())
    return folder


def described(array):
    """Return an array's type and shape as the fields of a message."""
    return {"dtype": elements.dtype_from_numpy(array.dtype), "shape": {"dim": [{"size": n} for n in array.shape]}}


def handle(name, array):
    """Return a VarHandleOp with an array's type and shape."""
    kind = described(array)
    return node(f"{name} VarHandleOp", dtype={"type": kind["dtype"]}, shape={"shape": kind["shape"]})


def strings(name, texts):
    """Return a Const that holds a vector of strings."""
    value = tensor.from_array(np.array([text.encode() for text in texts], object))
    return node(f"{name} Const", dtype={"type": DType.STRING}, value={"tensor": value})


def saver(handles, arrays, slices=None):
    """Return the nodes that restore each handle from its key. `handles` maps names to keys."""
    types = [described(arrays[key])["dtype"] for key in handles.values()]
    nodes = [
        node("save/file Placeholder", dtype={"type": DType.STRING}),
        strings("save/keys", handles.values()),
        strings("save/slices", slices or [""] * len(handles)),
        node("save/read RestoreV2 save/file save/keys save/slices", dtypes={"list": {"type": types}}),
    ]
    for port, (name, dtype) in enumerate(zip(handles, types, strict=True)):
        nodes.append(node(f"save/value{port} Identity save/read:{port}", T={"type": dtype}))
        nodes.append(node(f"save/assign{port} AssignVariableOp {name} save/value{port}", dtype={"type": dtype}))
    return [*nodes, "save/all NoOp " + " ".join(f"^save/assign{port}" for port in range(len(handles)))]


def meta_graph_of(*nodes, **fields):
    """Return a meta graph of the nodes, tagged "serve", whose saver restores with `save/all`."""
    saver_def = {"restore_op_name": "save/all", "version": 2}
    return proto.MetaGraphDef(
        meta_info_def={"tags": ["serve"]}, graph_def=graph_def(*nodes), saver_def=saver_def, **fields
    )


def first_generation(folder, **arrays):
    """Write a TensorFlow 1 model with a variable for each array, whose key is its name in capitals."""
    by_key = {name.upper(): array for name, array in arrays.items()}
    handles = [handle(name, array) for name, array in arrays.items()]
    others = [node("x Placeholder", dtype=FLOAT), node("y Identity x", T=FLOAT)]
    restoring = saver({name: name.upper() for name in arrays}, by_key)
    return write_model(folder, meta_graph_of(*handles, *others, *restoring), by_key)


def stored_twice(folder, kernel, bias, second_bias=None):
    """Write a model that stores each weight twice, as Keras did before 3.16.

    A function is bound to one copy of each weight, and its call passes the other. Every object has the same name, and
    the second copies come in another order.
    """
    paths = ["variables/0", "variables/1", "_all_variables/0", "_all_variables/1"]
    copies = [kernel, bias, bias if second_bias is None else second_bias, kernel]
    keys = [path + VALUE for path in paths]
    arrays = dict(zip(keys, copies, strict=True))
    handles = dict(zip("abcd", keys, strict=True))

    objects = proto.SavedObjectGraph(concrete_functions={"serve": {"bound_inputs": [1, 2]}})
    saved = proto.TrackableObjectGraph()
    objects.nodes.add()
    saved.nodes.add()
    for key, array in arrays.items():
        objects.nodes.add(variable={"name": "Variable", "trainable": True, **described(array)})
        saved.nodes.add(attributes=[{"name": "VARIABLE_VALUE", "checkpoint_key": key}])

    resources = {"list": {"type": [DType.RESOURCE] * 2}}
    call = node("call StatefulPartitionedCall d c", f={"func": {"name": "serve"}}, Tin=resources, Tout={"list": {}})
    nodes = [handle(name, arrays[key]) for name, key in handles.items()]
    meta_graph = meta_graph_of(*nodes, call, *saver(handles, arrays), object_graph_def=objects)
    arguments = [{"name": name, "type": DType.RESOURCE} for name in ("kernel", "bias")]
    meta_graph.graph_def.library.function.add(signature={"name": "serve", "input_arg": arguments})
    return write_model(folder, meta_graph, arrays | {OBJECTS_KEY: np.array(saved.SerializeToString(), object)})
