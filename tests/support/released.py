"""The store that release 1.0 wrote, and an example of every edit on its graphs."""

import gzip
import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from graphs import FLOAT, node
from variable_models import KERAS

import gstore

FIXTURES = Path(__file__).parents[1] / "formats"
_fork_numbers = itertools.count()


def open_released_store(folder, **options):
    """Unpack the store of release 1.0 into a folder, and open it."""
    path = folder / "released.db"
    path.write_bytes(gzip.decompress((FIXTURES / "0001.db.gz").read_bytes()))
    return gstore.open(path, **options)


def scratch_fork(graph, revision):
    """Fork a revision under a name that no other fork has."""
    return graph.fork(f"scratch{next(_fork_numbers)}", revision)


def exported_bytes(view):
    """Return a view as a serialized meta graph, with its functions, signatures and collections."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "out.meta")
        view.export(path, format="metagraph")
        return path.read_bytes()


def adding(m):
    """Add nodes from their fields and from a NodeDef."""
    first = m.add_node("first", "Custom", ["hidden/Relu:1", "^features"], "/cpu:0", {"_k": [1, 2]})
    m.set_device(first, "/gpu:0")
    annotated = node("annotated Neg first", T=FLOAT)
    annotated.experimental_debug_info.original_node_names.append("older")
    m.add_node(annotated)


def building(m):
    """Build nodes, with a control input and a forward reference."""
    one = m.build("one", "Const", attrs={"value": 1.0}, device="/cpu:0", controls=["features"])
    merge = m.build("merge", "Merge", [one, gstore.Forward("next", gstore.DType.FLOAT)])
    m.build("next", "NextIteration", merge.output(0))


def changing_fields(m):
    """Set a name, an op and a device, and remove a node."""
    m.set_name("probabilities", "scores")
    m.set_op("hidden/Relu", "Relu6")
    m.set_device("hidden/Relu", "/cpu:0")
    m.apply()
    m.remove_node("scores")


def changing_inputs(m):
    """Set and remove regular and control inputs."""
    m.set_fanin("hidden/MatMul", 0, "features")
    m.remove_fanin("output/BiasAdd", 1)
    m.add_control("probabilities", "features")
    m.remove_control("checked", "check/Assert/Assert")


def changing_attrs(m):
    """Set an attribute of every kind, and remove one."""
    values = {
        "_int": 2**40,
        "_float": 0.1,
        "_text": "é\0",
        "_type": gstore.DType.HALF,
        "_shape": gstore.Shape([None, 3]),
        "_tensor": np.arange(3, dtype=np.int32),
        "_list": [],
        "_function": gstore.FunctionRef("f", {}),
        "_logged_as_blob": m.view["hidden/kernel"].attrs["value"],
        "_logged_as_bytes": gstore.proto.AttrValue.FromString(b"\x18\x01\xf8\x07\x01"),  # has an unknown field
    }
    for key, value in values.items():
        m.set_attr("checked", key, value)
    m.remove_attr("hidden/MatMul", "transpose_a")


def renaming(m):
    """Rename a node and a scope."""
    m.rename("y", "z")
    m.rename_scope("w", "weights")


def rewiring(m):
    """Rewire a tensor, and remove a node."""
    m.rewire("y:0", m.build("twice", "AddV2", "y", "y"))
    m.remove("loss")


def bypassing(m):
    """Bypass two nodes."""
    m.bypass("checked", "hidden/Relu")


def extracting(m):
    """Extract twice, with the inputs as a list and as a mapping."""
    m.extract(["output/BiasAdd"], ["checked"])
    m.extract(["output/MatMul"], {"hidden/Relu": "float32"})


def pruning(m):
    """Prune to one output."""
    m.prune(["probabilities"])


def shaping(m):
    """Set a placeholder's shape to an unknown and to a partly known one."""
    m.set_shape("x", None)
    m.set_shape("x", [None, 4])


def moving(m):
    """Set a device, and replace it by a pattern."""
    m.set_device("w", "/device:GPU:0")
    m.replace_device("*GPU*", "/cpu:0")


def sorting(m):
    """Sort with and without `ignore_cycles`."""
    m.sort()
    m.sort(ignore_cycles=True)


def inside_a_function(m):
    """Make several kinds of edit in a function's body."""
    body = m.function("f")
    split = body.build("again", "Unique", "relu")
    body.set_fanin("return:ids", 0, split.output(1))
    body.set_op("relu", "Neg")
    body.rewire("unique:y:0", "again:0")
    body.rename("again", "distinct")
    body.bypass("same")
    body.remove("effect")
    body.prune(["distinct"])


def setting_variables(m):
    """Set a small and a large variable."""
    m.set_variable("head/bias", [0, 0, 0.5])
    m.set_variable("conv/kernel", np.ones((3, 3, 3, 8), np.float32))


def freezing(m):
    """Inline and freeze."""
    m.inline()
    m.freeze("serve")


def adding_a_signature(m):
    """Give a GraphDef a signature."""
    m.add_signature("classify", inputs={"x": "features"}, outputs={"scores": "probabilities"})


def changing_signatures(m):
    """Rename, add and remove signatures' keys."""
    m.rename_input("image", "pixels")
    m.rename_output("output_0", "scores", "serve")
    m.add_output("embedding", "flowers/embed/Tanh")
    m.remove_output("output_0")
    m.remove_signature("serve")
    m.rename_signature("serving_default", "embed")


def splicing(m):
    """Splice a graph into itself, without and with a signature."""
    m.splice(m.view, "again", connect={"again/features": "features"})
    m.add_signature("both", inputs={"x": "features"}, outputs={"first": "probabilities"})
    m.splice(m.view, "more", {"more/features": "x"}, "both", outputs={"second": "more/again/probabilities"})


def rewriting(m):
    """Rewrite by a text and by a function."""
    m.rewrite("Relu(x)", "LeakyRelu(x, alpha=0.1)")
    m.rewrite(
        "Softmax(x)",
        lambda body, match: body.build("sharper", "Softmax", body.build("twice", "AddV2", match["x"], match["x"])),
    )


def folding(m):
    """Freeze, fold constants and batch norms, and prune."""
    m.freeze()
    m.fold_constants()
    m.fold_batch_norms()
    m.prune([], idle_controls=True)


def resizing(m):
    """Cut, grow and replace variables."""
    m.slice_variable("head/kernel", [2, 0, 1, 1])
    m.extend_variable("head/bias", [0.5])
    m.set_variable("embed/bias", np.zeros(6, np.float32), resize=True)


def quantizing(m):
    """Freeze and quantize."""
    m.freeze("serving_default")
    m.quantize("int8", min_size=0)


def joining(m):
    """Splice a model with variables, and add a signature of the flat view."""
    m.splice(KERAS, "twin", connect={"twin/image": "image"}, outputs={"again": "twin/output_0"})
    m.add_signature("embed", {"image": "image"}, {"embedding": "flowers/embed/Tanh"})


def ruling(m):
    """Set rules."""
    m.set_rules(gstore.Rules(deny_ops=["*PyFunc*"], deny=["Neg(Neg(_))"]))


class Example(NamedTuple):
    """A function that makes some edits, and the name of the graph to make them on."""

    graph: str
    edit: object

    @property
    def is_valid(self):
        """Whether the edits leave the graph sound. The others commit only under TensorFlow's bare rules."""
        return self.edit not in (adding, changing_inputs, changing_attrs)

    def commit(self, store):
        """Make the edit on a fork of the graph's first revision, and return the fork."""
        if self.graph == "keras" and self.graph not in store:  # the released store has no variables with values
            store.load(self.graph, KERAS)
        fork = scratch_fork(store[self.graph], 1)
        with fork.mutate(check=self.is_valid) as m:
            self.edit(m)
        return fork


EXAMPLES = {
    edit.__name__: Example(graph, edit)
    for graph, edits in {
        "net": [adding, building, changing_fields, changing_inputs, changing_attrs, adding_a_signature, splicing],
        "saved": [renaming, rewiring, shaping, moving],
        "fork": [bypassing, extracting, pruning, sorting, rewriting, ruling],
        "functions": [inside_a_function],
        "keras": [freezing, setting_variables, changing_signatures, folding, resizing, quantizing, joining],
    }.items()
    for edit in edits
}
