"""A signature's wrapper with its arguments and results by key, and the order in which TensorFlow binds those."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gstore import proto
from gstore.analysis.flat.naming import unused_name
from gstore.core.inputs import Input
from gstore.core.rows import NodeRow
from gstore.edit.context import EditContext
from gstore.edit.transforms.functions import function_def
from gstore.tf import signatures, wrappers
from gstore.tf.annotations import INPUT_SHAPES, OUTPUT_SHAPES

_KEY_ATTR = "_user_specified_name"  # the attribute of an argument that holds its key


class Argument(NamedTuple):
    """One input of a wrapper.

    Either it had a `position` among the arguments, or it is new and `fed` from the main graph.
    """

    declared: proto.OpDef.ArgDef
    spec: proto.StructuredValue
    attrs: proto.FunctionDef.ArgAttrs
    position: int | None = None
    fed: Input | None = None


class Result(NamedTuple):
    """One output of a wrapper. It has several ports if it is sparse or ragged. They are numbered as before sorting."""

    spec: proto.StructuredValue
    ports: range


@dataclass
class Wrapper:
    """An editable copy of the outermost function of a signature, which `tf.saved_model.load` runs.

    Change the nodes of `function`, and add, drop or move the keys of `arguments` and `results`. `function` keeps its
    old arguments and results, with new results at the end, until `put_in_order`.
    """

    key: str
    function: proto.FunctionDef
    objects: proto.SavedObjectGraph
    calls: list[NodeRow]
    arguments: dict[str, Argument]
    results: dict[str, Result]
    first_bound: int  # the index of the first argument that is no input, such as a variable
    newly_bound: list[Input] = field(default_factory=list)  # what the main graph passes for the added ones of those

    def add_argument(self, key: str, info: proto.TensorInfo, fed: Input) -> str:
        """Add an argument for the input `key`, and return the name by which the function's nodes read it."""
        taken = names_in(self.function) | {each.declared.name for each in self.arguments.values()}
        declared = proto.OpDef.ArgDef(name=unused_name("input", taken), type=info.dtype)
        attrs = proto.FunctionDef.ArgAttrs()
        attrs.attr[OUTPUT_SHAPES].list.shape.append(info.tensor_shape)
        self.arguments[key] = Argument(declared, _spec(key, info), attrs, fed=fed)
        return declared.name

    def add_bound_argument(self, like: proto.OpDef.ArgDef, number: int, passed: Input) -> str:
        """Add a last argument for the object with this number, and return the name by which the nodes read it.

        `like` has its type, and `passed` is the tensor that the main graph has for the object.
        """
        taken = names_in(self.function) | {each.declared.name for each in self.arguments.values()}
        declared = self.function.signature.input_arg.add()
        declared.CopyFrom(like)
        declared.name = unused_name(f"bound_{number}", taken)
        if INPUT_SHAPES in self.function.attr:
            self.function.attr[INPUT_SHAPES].list.shape.add()
        self.objects.concrete_functions[self.function.signature.name].bound_inputs.append(number)
        self.newly_bound.append(passed)
        return declared.name

    def add_result(self, key: str, info: proto.TensorInfo, tensor: str) -> int:
        """Add a result for a tensor of the function, such as `relu:activations:0`, and return its port."""
        port = len(self.function.signature.output_arg)
        return_tensor(self.function, tensor, info)
        self.results[key] = Result(_spec(key, info), range(port, port + 1))
        return port

    def sorted_arguments(self) -> dict[str, Argument]:
        """Return the arguments in the order that TensorFlow binds them: by sanitized key."""
        return {key: self.arguments[key] for key in sorted(self.arguments, key=wrappers.sanitized)}

    def sorted_ports(self) -> list[int]:
        """Return the old numbers of the ports that stay, in their new order."""
        return [port for key in sorted(self.results) for port in self.results[key].ports]

    def put_in_order(self) -> None:
        """Rewrite `function` and `objects` to match `arguments` and `results`."""
        saved = wrappers.signature_objects(self.objects)[self.key]
        specs = self.objects.concrete_functions[saved.concrete_function_name]
        had = {key: index for index, key in enumerate(saved.argument_keywords)}
        if had != {key: argument.position for key, argument in self.arguments.items()}:
            self._order_arguments(had)
            wrappers.set_keywords(saved, list(self.sorted_arguments()))
            by_parameter = {wrappers.sanitized(key): argument.spec for key, argument in self.arguments.items()}
            wrappers.keyword_specs(specs).CopyFrom(proto.DictValue(fields=by_parameter))
        self._order_results()
        by_key = {key: result.spec for key, result in self.results.items()}
        specs.output_signature.dict_value.CopyFrom(proto.DictValue(fields=by_key))

    def _order_arguments(self, had: dict[str, int]) -> None:
        """Rewrite the function's arguments, and all that it records by their index. `had` has each key's old index."""
        function = self.function
        arguments = self.sorted_arguments()
        for key, argument in arguments.items():
            if had.get(key, -1) != argument.position:
                argument.spec.tensor_spec_value.name = key
                argument.attrs.attr[_KEY_ATTR].s = key.encode()

        shift = len(arguments) - self.first_bound
        attrs = {index: argument.attrs for index, argument in enumerate(arguments.values())}
        attrs |= {index + shift: each for index, each in function.arg_attr.items() if index >= self.first_bound}
        ids = {index + shift: each for index, each in function.resource_arg_unique_id.items()}
        renumbered = proto.FunctionDef(arg_attr=attrs, resource_arg_unique_id=ids)
        renumbered.signature.input_arg.extend(argument.declared for argument in arguments.values())
        renumbered.signature.input_arg.extend(function.signature.input_arg[self.first_bound :])
        function.ClearField("arg_attr")
        function.ClearField("resource_arg_unique_id")
        function.signature.ClearField("input_arg")
        function.MergeFrom(renumbered)

        if INPUT_SHAPES in function.attr:
            shapes = [argument.spec.tensor_spec_value.shape for argument in arguments.values()]
            shapes += function.attr[INPUT_SHAPES].list.shape[self.first_bound :]
            function.attr[INPUT_SHAPES].CopyFrom(proto.AttrValue(list={"shape": shapes}))

    def _order_results(self) -> None:
        """Sort the function's results by key, and drop those that have no key any more."""
        signature = self.function.signature
        ordered = proto.OpDef(output_arg=[signature.output_arg[port] for port in self.sorted_ports()])
        for name in set(self.function.ret) - {result.name for result in ordered.output_arg}:
            del self.function.ret[name]
        signature.ClearField("output_arg")
        signature.MergeFrom(ordered)


def read_wrapper(context: EditContext, key: str) -> Wrapper | None:
    """Return a signature's wrapper, or None if the object graph lacks the signature.

    Refuse a wrapper that cannot be edited safely.
    """
    state = context.state
    if key not in wrappers.signature_objects(state.meta_graph.object_graph):
        return None
    stored = state.meta_graph.object_graph
    saved = wrappers.signature_objects(stored)[key]
    name = saved.concrete_function_name
    if name not in state.library:
        raise context.refusal(f"signature {key!r} runs the function {name!r}, which is not in the library")
    if _is_shared(context, name):
        raise context.refusal(f"signature {key!r} shares its outermost function {name!r}, so it cannot change alone")

    function = function_def(state, name)
    specs = proto.SavedConcreteFunction()
    specs.CopyFrom(stored.concrete_functions[name])
    by_key = wrappers.input_specs(wrappers.editable_objects(state), key)
    results = _results(specs, state.signatures[key])
    first_bound = len(function.signature.input_arg) - len(specs.bound_inputs)
    inputs_fit = len(by_key) == first_bound and all(spec.HasField("tensor_spec_value") for spec in by_key.values())
    outputs_fit = sum(len(result.ports) for result in results.values()) == len(function.signature.output_arg)
    if not (inputs_fit and outputs_fit):
        raise context.refusal(f"what the object graph says of signature {key!r} does not fit its function {name!r}")

    header = state.library.header(name)
    arguments = {
        input_key: Argument(header.signature.input_arg[index], spec, header.arg_attr[index], index)
        for index, (input_key, spec) in enumerate(by_key.items())
    }
    calls = wrappers.top_level_calls(state, name)
    return Wrapper(key, function, wrappers.editable_objects(state), calls, arguments, results, first_bound)


def _is_shared(context: EditContext, function: str) -> bool:
    """Return whether more than one object, or more than one signature, runs the function."""
    objects = context.state.meta_graph.object_graph
    offering = [number for number, saved in enumerate(objects.nodes) if function in wrappers.functions_of(saved)]
    links = [link for link in wrappers.signature_map(objects).children if link.node_id in offering]
    return len(offering) > 1 or len(links) > 1


def _results(specs: proto.SavedConcreteFunction, definition: proto.SignatureDef) -> dict[str, Result]:
    """Return a wrapper's results by key, each with its ports."""
    results = {}
    port = 0
    fields = specs.output_signature.dict_value.fields
    for key in sorted(fields):
        # Older exporters do not count a composite tensor's components.
        listed = signatures.tensors_of(definition.outputs[key]) if key in definition.outputs else []
        count = fields[key].type_spec_value.num_flat_components or len(listed) or 1
        results[key] = Result(fields[key], range(port, port + count))
        port += count
    return results


def _spec(key: str, info: proto.TensorInfo) -> proto.StructuredValue:
    """Return the tensor spec by which the object graph describes an input or an output."""
    return proto.StructuredValue(tensor_spec_value={"name": key, "shape": info.tensor_shape, "dtype": info.dtype})


def names_in(function: proto.FunctionDef) -> set[str]:
    """Return the names that a new node, argument or result of the function cannot have."""
    named: list[proto.NodeDef | proto.OpDef.ArgDef]
    named = [*function.node_def, *function.signature.input_arg, *function.signature.output_arg]
    return {each.name for each in named} | set(function.control_ret)


def return_tensor(function: proto.FunctionDef, tensor: str, info: proto.TensorInfo) -> None:
    """Add a tensor as a function's last result, through an Identity. TensorFlow wants a node for each result."""
    node = function.node_def.add(name=unused_name("Output", names_in(function)), op="Identity", input=[tensor])
    node.attr["T"].type = info.dtype
    node.attr[OUTPUT_SHAPES].list.shape.append(info.tensor_shape)
    result = function.signature.output_arg.add(name=unused_name("output", names_in(function)), type=info.dtype)
    function.ret[result.name] = f"{node.name}:output:0"
