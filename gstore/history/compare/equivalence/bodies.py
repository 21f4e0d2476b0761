"""Describing a model's nodes, its functions, and the resources that its nodes share by name."""

import ntpath
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cache, cached_property

from gstore import proto
from gstore.core import attr_sets, inputs, wire
from gstore.core.attr_sets import Stored
from gstore.core.inputs import CONTROL, Input
from gstore.core.rows import MAIN, StandIn
from gstore.history.compare.computations import Computation, EntryPoint, as_stored, inlined
from gstore.history.compare.equivalence.attributes import (
    IMPLEMENTS,
    SHARED_NAME,
    Attributes,
    of_node,
    sorted_out,
)
from gstore.history.compare.equivalence.contents import Contents
from gstore.history.compare.equivalence.isomorphism import Description, Vertex
from gstore.history.compare.equivalence.scopes import InputEdge, Scope
from gstore.tf import assets
from gstore.tf.effects import Effects
from gstore.tf.library import GRADIENT_ATTR, RESULT_PREFIX
from gstore.tf.ops import families
from gstore.tf.parts import Part, PartKind
from gstore.tf.state import State
from gstore.tf.variables.saver import restore_op

_FILLS_ITS_FIRST_INPUT = families.ASSIGN | families.TABLE_INITIALIZER
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # the shared name with which TensorFlow shares nothing


class Bodies:
    """The vertices for one model's nodes, functions and resources."""

    def __init__(self, state: State, contents: Contents) -> None:
        self._state = state
        self._contents = contents
        self._functions = set(state.library)
        self._restore_attrs = cache(lambda state, attrs: state.ops.attrs("RestoreV2", attrs))
        self._scopes: dict[str, Scope] = {}
        self._attributes: dict[tuple[str, bytes], Attributes] = {}

    def node(self, name: str, body: str = MAIN) -> Vertex:
        """Return the vertex of a stored node, which need not exist."""
        scope = self._scope(body)
        if name not in scope.positions:
            return Vertex(self._missing, (body, name))
        return self._node_at(scope, scope.positions[name])

    def function(self, name: str) -> Vertex:
        """Return the vertex of a function, which need not exist."""
        return Vertex(self._function, (name,)) if name in self._state.library else Vertex(self._missing, (name, ""))

    def other_restoring_nodes(self) -> list[Vertex]:
        """Return what the saver runs apart from filling resources, which belongs to each resource's own vertex."""
        return self._restoring_nodes.get(None, [])

    def _scope(self, body: str) -> Scope:
        """Return the scope of a stored body."""
        if body not in self._scopes:
            self._scopes[body] = Scope(self._state, body)
        return self._scopes[body]

    def _node_at(self, scope: Scope, node: int) -> Vertex:
        """Return the vertex of the node at a position."""
        return Vertex(self._node, (scope, node))

    def _missing(self, body: str, name: str) -> Description:
        """Describe a node or a function that is named but absent."""
        return Description(f"the missing {name or body!r}", {"name": name or body})

    def _node(self, scope: Scope, node: int) -> Description:
        """Describe a node by its op, device, attributes and inputs, and by what a loader puts in it."""
        row = scope.rows[node]
        if row.stand_in == StandIn.MISSING:
            return self._missing(scope.body, row.name)
        attributes = self._attributes_of(scope, node)
        facts: dict[str, Hashable] = {"op": row.op, "device": row.device, **attributes.facts}
        links = self._links_of(attributes)
        if row.op in self._functions:
            del facts["op"]
            links["op"] = self.function(row.op)
        if resource := self._resource_name(scope, node):
            links[f"attr {SHARED_NAME}"] = Vertex(self._shared_name, (SHARED_NAME, resource))
        if scope.body == MAIN and row.name in self._fed_by_loader:
            facts["attr value"] = tuple(ntpath.basename(path) for path in scope.strings(node))  # knows both slashes
            facts["file"] = self._fed_by_loader[row.name]
        if scope.restoring:  # a flat view keeps every side effect, but a session drops those that nothing waits for
            in_functions = scope.restoring.call_path(node)[1:]
            facts["whether it runs"] = tuple(self._scope(body).results_that_need(at.name) for body, at in in_functions)
        if row.op in families.RESTORE:
            facts["checkpoint"] = self._contents.checkpoint
        if scope.body == MAIN and row.op in families.VARIABLE and not self._has_saver:
            facts["values"] = self._values_without_saver(row.name)

        controls = []
        for edge in scope.edges_into(node):
            if edge.output_index == CONTROL:
                controls.append(self._node_at(scope, edge.source))
            elif restored := self._restored_tensor(scope, edge.source, edge.output_index):
                links[f"input {edge.pos}"] = restored
            else:
                links[f"input {edge.pos}"] = self._node_at(scope, edge.source)
                facts[f"the port of input {edge.pos}"] = self._port(scope, edge)
        place = f" of function {scope.body!r}" if scope.body else ""
        return Description(f"node {row.name!r}{place}", facts, links, controls, attributes.annotations)

    def _attributes_of(self, scope: Scope, node: int) -> Attributes:
        """Return a node's attributes, with the defaults filled in."""
        op, attrs = scope.rows[node].op, scope.rows[node].attrs
        if (op, attrs) not in self._attributes:
            self._attributes[op, attrs] = of_node(scope.state, op, attrs)
        return self._attributes[op, attrs]

    def _links_of(self, attributes: Attributes) -> dict[str, Vertex]:
        """Return a link for each function and each shared name that attributes hold."""
        links = {words: self.function(name) for words, name in attributes.functions.items()}
        return links | {f"attr {key}": Vertex(self._shared_name, (key, name)) for key, name in attributes.names.items()}

    def _port(self, scope: Scope, edge: InputEdge) -> Hashable:
        """Return a key for the output, or the list of outputs, that a regular edge reads."""
        index, suffix = edge.output_index, edge.suffix
        if scope.body == MAIN:
            return index
        source = scope.rows[edge.source]
        if source.op not in self._functions:
            return index, suffix
        # The names of a function's results are noise, so they are turned into a number.
        port = self._state.ports(scope.body).port(source, Input(source.name, index, suffix))
        return suffix if port is None else (port, suffix.count(":"))

    def _resource_name(self, scope: Scope, node: int) -> bytes | None:
        """Return the name under which a node may share a resource, or None if its op shares nothing.

        Without a shared name, many ops take the node's own name.
        """
        attributes = self._attributes_of(scope, node)
        has_empty_shared_name = f"attr {SHARED_NAME}" in attributes.facts
        return scope.columns.names[node].encode() if has_empty_shared_name else attributes.names.get(SHARED_NAME)

    def _shared_name(self, key: str, name: bytes) -> Description:
        """Describe a name that nodes or functions share, by what else it brings into play."""
        text = name.decode(errors="replace")
        if key == SHARED_NAME:
            facts = {"sharing": name == _ANONYMOUS}
            return Description(f"resource {text!r}", facts, members=self._restoring_nodes.get(name, ()))
        functions: Iterable[str] = ()
        if key == GRADIENT_ATTR:
            registered = self._library.registered_gradients
            functions = [each.gradient_func for each in registered if each.registered_op_type == text]
        elif key == IMPLEMENTS:
            functions = self._implementations[name]
        return Description(f"{key} {text!r}", members=[self.function(function) for function in functions])

    def _function(self, name: str) -> Description:
        """Describe a function by its header, its arguments and results in their order, and all that it must run."""
        header = self._state.library.header(name)
        scope = self._scope(name)
        links = {}
        for number, argument in enumerate(header.signature.input_arg):
            prefixed = inputs.ARGUMENT_PREFIX + argument.name
            links[f"argument {number}"] = self.node(prefixed if prefixed in scope.positions else argument.name, name)
        for number, result in enumerate(header.signature.output_arg):
            links[f"result {number}"] = self.node(RESULT_PREFIX + result.name, name)
        for gradient in self._library.gradient:
            if gradient.function_name == name:
                links["gradient"] = self.function(gradient.gradient_func)

        defaults = {attr.name: attr.default_value for attr in header.signature.attr}
        all_attributes = [
            sorted_out(self._state, _serialised(header.attr)),
            sorted_out(self._state, _serialised(defaults), "the default of attr"),
        ]
        for number, of_argument in sorted(header.arg_attr.items()):
            all_attributes.append(sorted_out(self._state, _serialised(of_argument.attr), f"argument {number}'s attr"))
        facts: dict[str, Hashable] = {"signature": _without_names_and_attributes(header)}
        annotations: dict[str, Hashable] = {}
        for attributes in all_attributes:
            facts |= attributes.facts
            annotations |= attributes.annotations
            links |= self._links_of(attributes)
        always_run = [self._node_at(scope, node) for node in range(len(scope.columns)) if self._must_run(scope, node)]
        return Description(f"function {name!r}", facts, links, always_run, annotations)

    def _must_run(self, scope: Scope, node: int) -> bool:
        """Return whether a function may run a node even if no result needs it."""
        op, stand_in = scope.rows[node].op, scope.rows[node].stand_in
        if stand_in:
            return stand_in == StandIn.RESULT  # which includes the control results
        is_call = op in self._functions or bool(self._attributes_of(scope, node).functions)
        return is_call or self._state.ops.may_have_effect(op)

    @cached_property
    def _library(self) -> proto.FunctionDefLibrary:
        """The library's own part, which lists the gradients."""
        return proto.FunctionDefLibrary.FromString(self._state.reader.part(Part(PartKind.LIBRARY).key) or b"")

    @cached_property
    def _implementations(self) -> dict[bytes, list[str]]:
        """The functions that TensorFlow may run in place of each other, by the interface that they implement."""
        found = defaultdict(list)
        for name in self._state.library:
            attrs = self._state.library.header(name).attr
            is_for_gradients = "forward_function_name" in attrs or "backward_function_name" in attrs
            if IMPLEMENTS in attrs and not is_for_gradients:
                found[attrs[IMPLEMENTS].s].append(name)
        return found

    @cached_property
    def _fed_by_loader(self) -> dict[str, Hashable]:
        """What is in the file whose path a loader feeds to a node, by the node's name."""
        listed = assets.listed(self._state.stored)
        fed = {inputs.parse(asset.tensor_info.name).src: self._contents.asset(asset) for asset in listed}
        return fed | {inputs.parse(self._state.meta_graph.saver.filename_tensor_name).src: "the checkpoint"}

    @cached_property
    def _has_saver(self) -> bool:
        """Whether the model has nodes of its own that restore it."""
        return bool(restore_op(self._state.reader))

    def _values_without_saver(self, handle: str) -> Hashable:
        """Return a key for what the saver that TensorFlow makes for a graph without one would put in a variable."""
        variable = self._state.variables.of_handle(handle)
        claims = [claim for claim in variable.claims if claim.node == handle] if variable else []
        return tuple((self._contents.tensor(claim.key), claim.offsets) for claim in claims)

    @cached_property
    def _restoring_nodes(self) -> dict[bytes | None, list[Vertex]]:
        """The side effects of restoring, by the name of the resource that each one fills, or else under None.

        They hang on their resources so that the saver's order, and a value that nothing reads, do not count.
        """
        if not self._has_saver:
            return {}
        root = restore_op(self._state.reader)
        if root not in self._scope(MAIN).positions:
            return {None: [self.node(root)]}
        entry = EntryPoint(roots=(root,))
        flat = inlined(self._state, entry) or as_stored(self._state, entry)
        scope = Scope(flat, MAIN, restoring=Computation(flat, entry))
        effects = Effects(self._state)
        found: dict[bytes | None, list[Vertex]] = defaultdict(list)
        for node, row in enumerate(scope.rows):
            if row.op in families.RESTORE or not effects.of(row.op, row.attrs):
                continue
            sources = scope.sources(node)
            fills_a_resource = row.op in _FILLS_ITS_FIRST_INPUT and sources
            resource = self._resource_name(scope, sources[0]) if fills_a_resource else None
            found[resource].append(self._node_at(scope, node))
        return found

    def _restored_tensor(self, scope: Scope, node: int, port: int) -> Vertex | None:
        """Return the vertex of the tensor that the saver reads at a node's port, or None if that is no known tensor."""
        if scope.restoring is None or scope.columns.ops[node] != "RestoreV2":
            return None
        lists = [scope.strings(source) for source in scope.sources(node)[1:]]
        has_keys_and_slices = len(lists) == 2 and all(port < len(each) for each in lists)
        return Vertex(self._tensor, (scope, node, port)) if has_keys_and_slices else None

    def _tensor(self, scope: Scope, node: int, port: int) -> Description:
        """Describe one output of a RestoreV2 by the values that it reads, and not by their key."""
        path, keys, slices = scope.sources(node)
        key = scope.strings(keys)[port].decode(errors="replace")
        dtypes = self._restore_attrs(scope.state, scope.rows[node].attrs).get("dtypes", proto.AttrValue())
        facts = {
            "values": self._contents.tensor(key),
            "slice": scope.strings(slices)[port],
            "type": tuple(dtypes.list.type[port : port + 1]),
        }
        return Description(f"tensor {key!r} of the checkpoint", facts, {"path": self._node_at(scope, path)})


def _serialised(attrs: Mapping[str, proto.AttrValue]) -> dict[str, Stored]:
    """Return the attributes of a function or an argument in the form that those of a node are stored in."""
    return {key: _serialised_value(attrs[key]) for key in sorted(attrs)}


def _serialised_value(value: proto.AttrValue) -> bytes:
    """Return an attribute's value in canonical bytes. Only one that names functions has maps to sort."""
    return wire.canonical(value) if attr_sets.named_functions(value) else value.SerializeToString()


def _without_names_and_attributes(header: proto.FunctionDef) -> bytes:
    """Serialise what is left of a function's header without its names and attributes."""
    rest = proto.FunctionDef.FromString(header.SerializeToString())
    rest.ClearField("attr")
    rest.ClearField("arg_attr")
    rest.signature.name = ""
    rest.signature.ClearField("control_output")
    for argument in (*rest.signature.input_arg, *rest.signature.output_arg):
        argument.name = ""
    for attr in rest.signature.attr:
        attr.ClearField("default_value")
    return wire.canonical(rest)
