"""Splicing into a TensorFlow 2 model. Its signature's wrapper gets the nodes, since both loaders run that."""

from gstore import proto
from gstore.analysis.flat.naming import unused_name
from gstore.analysis.shapes import shape_info
from gstore.core import inputs
from gstore.core.attr_sets import colocated_name
from gstore.core.errors import Advice, listed
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.core.tensor import shape_to_proto
from gstore.core.values import DType, Shape
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.signatures.opened import OpenSignature, open_signature
from gstore.edit.transforms.signatures.wrapper import Wrapper, names_in
from gstore.edit.transforms.splicing.connections import Connections, Endpoint, refusing_cycles, remove_placeholders
from gstore.edit.transforms.splicing.imported_graph import FREEZE_IT, ImportedGraph
from gstore.edit.transforms.splicing.new_variables import NewVariable, add_objects, new_variables, save_and_restore
from gstore.edit.transforms.splicing.pruning import FREEZE_THE_MODEL, needed_nodes
from gstore.tf import signatures
from gstore.tf.ops import families

_PLACEHOLDERS_TO_FEED = ("Placeholder", "PlaceholderV2")


def splice_into_wrapper(context: EditContext, imported: ImportedGraph, connections: Connections) -> None:
    """Add the needed imported nodes to the signature's wrapper, connect them, and update the signature."""
    opened = open_signature(context, connections.signature)
    if opened.wrapper is None or not opened.wrapper.calls:
        problem = f"the loaders do not run one function for signature {opened.key!r}, so a splice cannot reach both"
        raise context.refusal(problem, advice=FREEZE_THE_MODEL)
    if not connections.imported_nodes_read:
        problem = f"signature {opened.key!r} would not use the source"
        advice = Advice("connect one of its inputs to a tensor of the source, or add one as an output")
        raise context.refusal(problem, advice=advice)
    nodes = needed_nodes(context, imported, connections)
    taken = sorted(names_in(opened.wrapper.function).intersection(node.name for node in nodes))
    if taken:
        problem = f"signature {opened.key!r} has {listed(taken, 3)} already"
        raise context.refusal(problem, *taken, advice=Advice("choose another prefix"))

    variables = new_variables(context, imported, nodes, connections.prefix)
    _refuse_other_variables(context, nodes, variables)

    body = context.within(opened.wrapper.function.signature.name)
    with context.trusted_edit(), refusing_cycles(body):
        arguments = _bind_variables(context, opened.wrapper, variables, connections.prefix)
        nodes = [node for node in nodes if node.name not in arguments]
        _Splicer(opened, opened.wrapper, connections, arguments).add(nodes)
        opened.write()
        remove_placeholders(context, connections.no_longer_fed)
    body.note_imported(node.name for node in nodes)


def _refuse_other_variables(context: EditContext, nodes: list[proto.NodeDef], variables: list[NewVariable]) -> None:
    """Refuse the variables that a function cannot be passed: those that are references, or that have no saved value."""
    passable = {variable.handle.name for variable in variables if variable.handle.op == "VarHandleOp"}
    others = [node.name for node in nodes if node.op in families.VARIABLE and node.name not in passable]
    if others:
        problem = f"a TensorFlow 2 model takes only saved resource variables, unlike the source's {listed(others, 3)}"
        raise context.refusal(problem, advice=FREEZE_IT)


def _bind_variables(
    context: EditContext, wrapper: Wrapper, variables: list[NewVariable], prefix: str
) -> dict[str, str]:
    """Add variables to the model, and pass them to the wrapper. Return its argument for each, by the handle's name."""
    if not variables:
        return {}
    taken = [row.name for row in context.body.named([variable.handle.name for variable in variables])]
    if taken:
        raise context.refusal(f"the graph has {listed(taken, 3)} already", advice=Advice("choose another prefix"))
    builder = context.new_delta()
    for handle in (variable.handle for variable in variables):
        attrs = {key: value for key, value in handle.attr.items() if key != "_class"}
        builder.add([NewNode(handle.name, handle.op, attrs=attrs, device=handle.device)])
    builder.apply()
    numbers = add_objects(context, wrapper.objects, variables, prefix)
    save_and_restore(context, dict(zip(numbers, variables, strict=True)), prefix)
    arguments = {}
    for variable, number in zip(variables, numbers.values(), strict=True):
        held = {"dtype": variable.dtype, "shape": variable.handle.attr["shape"].shape}
        like = proto.OpDef.ArgDef(type=DType.RESOURCE, handle_data=[held])
        arguments[variable.handle.name] = wrapper.add_bound_argument(like, number, Input(variable.handle.name, 0))
    return arguments


class _Splicer:
    """Adds imported nodes to a wrapper.

    Each placeholder of either side becomes a node that passes on what replaces it.
    """

    def __init__(
        self, opened: OpenSignature, wrapper: Wrapper, connections: Connections, bound: dict[str, str]
    ) -> None:
        self._context = opened.context
        self._bound = bound  # the wrapper's argument for each imported variable
        self._opened = opened
        self._wrapper = wrapper
        self._function = wrapper.function
        self._connections = connections
        self._ports = connections.source.ports(wrapper.function.signature.name)
        self._input_keys = {_tensor_of(info): key for key, info in opened.definition.inputs.items()}
        self._arguments = {read: wrapper.arguments[key].declared.name for read, key in self._input_keys.items()}

    def add(self, nodes: list[proto.NodeDef]) -> None:
        """Add the nodes to the wrapper, connect them, and add the signature's new inputs and outputs."""
        taken = names_in(self._function) | {node.name for node in nodes}
        passing = {}
        for number, name in enumerate(self._connections.host_replacements):
            passing[name] = unused_name(f"{self._connections.prefix}/connected_{number}", taken)
            self._replace_input(name, passing[name])
        for name, tensor in self._connections.host_replacements.items():
            self._pass_on(passing[name], self._connections.placeholder(name, self._context.state), tensor)
        self._function.node_def.extend(self._in_function_form(node) for node in nodes if not self._is_placeholder(node))
        for node in filter(self._is_placeholder, nodes):
            self._add_placeholder(self._connections.placeholder(node.name, self._connections.source))
        for key, tensor in self._connections.outputs.items():
            self._opened.add_output(key, _info(tensor), self._endpoint_text(tensor))
        if any(self._context.state.ops.may_have_effect(node.op) for node in nodes):
            self._function.signature.is_stateful = True

    def _is_placeholder(self, node: proto.NodeDef) -> bool:
        """Return whether an imported node must be fed or is connected."""
        return node.op in _PLACEHOLDERS_TO_FEED or node.name in self._connections.imported_replacements

    def _replace_input(self, placeholder: str, node: str) -> None:
        """Make all that reads the wrapper's argument for a host placeholder read `node` instead."""
        read = Input(placeholder, 0)
        if read not in self._arguments:
            problem = f"{placeholder!r} is not an input of signature {self._opened.key!r}"
            raise self._context.refusal(problem, placeholder)
        argument = self._arguments[read]
        new_texts = {argument: f"{node}:output:0", f"^{argument}": f"^{node}"}
        for each in self._function.node_def:
            each.input[:] = [new_texts.get(text, text) for text in each.input]
        for result, text in list(self._function.ret.items()):
            self._function.ret[result] = new_texts.get(text, text)
        if placeholder in self._connections.no_longer_fed:
            self._opened.remove_input(self._input_keys[read])

    def _add_placeholder(self, placeholder: Endpoint) -> None:
        """Add the node for an imported placeholder. Unless it is connected, it becomes an input of the signature."""
        name = placeholder.row.name
        if name in self._connections.imported_replacements:
            self._pass_on(name, placeholder, self._connections.imported_replacements[name])
            return
        info = _info(placeholder)
        fed = unused_name(name, set(self._context.body.columns().names))
        info.name = f"{fed}:0"
        argument = self._opened.add_input(
            self._connections.input_key(name, self._opened.definition.inputs), info, Input(fed, 0)
        )
        assert argument is not None
        dtype = proto.AttrValue(type=info.dtype)
        self._function.node_def.add(name=name, op="Identity", input=[argument], attr={"T": dtype})
        attrs = {"dtype": dtype, "shape": proto.AttrValue(shape=info.tensor_shape)}
        builder = self._context.new_delta()
        builder.add([NewNode(fed, "Placeholder", attrs=attrs)])
        builder.apply()

    def _pass_on(self, name: str, placeholder: Endpoint, tensor: Endpoint) -> None:
        """Add the node `name`, which gives a tensor in a placeholder's place.

        What follows was traced for the placeholder's shape, so a tensor that may have another gets an EnsureShape.
        """
        info = _info(placeholder)
        node = self._function.node_def.add(name=name, op="Identity", input=[self._endpoint_text(tensor)])
        node.attr["T"].type = info.dtype
        if shape_info.merged(tensor.dims, placeholder.dims) != tensor.dims:
            node.op = "EnsureShape"
            node.attr["shape"].shape.CopyFrom(info.tensor_shape)

    def _in_function_form(self, node: proto.NodeDef) -> proto.NodeDef:
        """Rewrite an imported node's inputs in place, in the form that a function uses, and return the node."""
        for index, text in enumerate(node.input):
            read = inputs.parse(text)
            if not read.is_control:
                node.input[index] = self._imported_tensor_text(read)
            elif read.src in self._bound:
                node.input[index] = f"^{self._bound[read.src]}"
        if "_class" in node.attr:
            entries = node.attr["_class"].list.s
            entries[:] = [entry for entry in entries if colocated_name(entry) not in self._bound]
        return node

    def _imported_tensor_text(self, read: Input) -> str:
        """Return the text by which the wrapper's nodes read an imported tensor."""
        if read.src in self._bound:
            return self._bound[read.src]
        [row] = self._connections.source.body(MAIN).require([read.src])
        return inputs.spell(*self._ports.reading(row, read.output_index), in_function=True)

    def _endpoint_text(self, tensor: Endpoint) -> str:
        """Return the text by which the wrapper's nodes read an endpoint. Refuse a tensor that they cannot reach."""
        if tensor.is_imported:
            return self._imported_tensor_text(tensor.read)
        if tensor.read in self._arguments:
            return self._arguments[tensor.read]
        if tensor.row in self._wrapper.calls:
            return self._function.ret[self._function.signature.output_arg[tensor.port].name]
        problem = f"{tensor.name!r} is neither an input nor an output of signature {self._opened.key!r}"
        advice = Advice("make it an output first, or freeze the model")
        raise self._context.refusal(problem, tensor.row.name, advice=advice)


def _tensor_of(info: proto.TensorInfo) -> Input:
    """Return the first tensor that a signature's entry names."""
    return signatures.tensors_of(info)[0]


def _info(tensor: Endpoint) -> proto.TensorInfo:
    """Return a signature entry with the endpoint's type and shape, and no name."""
    return proto.TensorInfo(dtype=tensor.dtype and tensor.dtype.base, tensor_shape=shape_to_proto(Shape(tensor.dims)))
