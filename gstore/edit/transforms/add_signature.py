"""Naming tensors of the main graph as a signature, which makes the graph a SavedModel."""

from gstore import proto
from gstore.analysis.checks import servable
from gstore.analysis.checks.serving import unfed_placeholders
from gstore.core.errors import Advice, MutationError, listed
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import MAIN
from gstore.edit.context import Site
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.endpoints import check_can_be_served, check_outside_loops
from gstore.edit.transforms.signatures.opened import OpenSignature, check_signature_key
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import text, texts
from gstore.tf import saved_model

_PREDICT = "tensorflow/serving/predict"


@verb(key=text("key"), inputs=texts("inputs"), outputs=texts("outputs"))
def add_signature(site: Site, key: str, inputs: dict[str, str], outputs: dict[str, str]) -> None:
    _check_graph_and_key(site, key)
    if not outputs:
        raise site.refusal("a signature needs an output")
    site.keep_annotations_true()
    opened = OpenSignature(site, key, proto.SignatureDef(method_name=_PREDICT), wrapper=None)
    for name, tensor in inputs.items():
        opened.check_new_input(name)
        opened.definition.inputs[name].name = _servable_tensor(site, tensor)
    for name, tensor in outputs.items():
        opened.add_output(name, proto.TensorInfo(name=_servable_tensor(site, tensor)))
    _check_feeds(site, opened.definition)
    servable.completed(site.state, opened.definition)
    opened.write()
    if not site.state.meta_graph.is_saved_model:
        _make_saved_model(site)


def run_at_load(site: Site, nodes: list[str]) -> None:
    """Give the model a new init op, which runs these nodes."""
    name = servable.unused_init_name(site.state)
    step = site.step()
    step.add([NewNode(name, "NoOp", [Input(each, CONTROL) for each in dict.fromkeys(nodes)])])
    step.write(saved_model.with_init_op(name))
    step.apply()


def _check_graph_and_key(site: Site, key: str) -> None:
    if site.name != MAIN:
        raise site.refusal("a signature names tensors of the main graph, and not of a function")
    if site.state.meta_graph.has_object_graph:
        problem = "tf.saved_model.load runs this model's functions, and would not see a signature of top-level nodes"
        advice = Advice(
            "freeze the model first, or extend one of its signatures with add_output",
            "run `gstore freeze` first, or extend one of its signatures with `gstore signature GRAPH add-output`",
        )
        raise site.refusal(problem, advice=advice)
    check_signature_key(site, key)
    if key in site.state.signatures:
        raise site.refusal(f"there is already a signature {key!r}", advice=Advice("remove or rename that one first"))


def _servable_tensor(site: Site, tensor: str) -> str:
    output = site.output(tensor)
    check_can_be_served(site, tensor, output.dtype)
    columns = site.body.columns()
    check_outside_loops(site, columns, columns.positions([output.row.name]))
    return f"{output.row.name}:{output.port}"


def _check_feeds(site: Site, definition: proto.SignatureDef) -> None:
    """tf.saved_model.load gives up on the whole model over either of these."""
    keys: dict[str, str] = {}
    for key, info in sorted(definition.inputs.items()):
        if info.name in keys:
            raise site.refusal(f"the inputs {keys[info.name]!r} and {key!r} are both {info.name!r}")
        keys[info.name] = key
    unfed = [row.name for row in unfed_placeholders(site.state, definition)]
    if unfed:
        problem = f"the outputs need the placeholders {listed(unfed)}, which are not among the inputs"
        raise site.refusal(problem, *unfed)


def _make_saved_model(site: Site) -> None:
    state = site.state
    problem = servable.lost_variables(state)
    if problem:
        raise MutationError(problem)
    step = site.step()
    step.write(servable.as_saved_model(state))
    step.apply()
    initializers = [] if saved_model.init_op(state) else servable.table_initializers(state)
    if initializers:
        run_at_load(site, initializers)
    for fault in servable.obstacles(state):
        site.within(fault.function).warn(fault.kind, fault.message, *fault.nodes, advice=fault.advice)
