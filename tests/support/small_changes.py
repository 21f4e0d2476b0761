"""Random small changes to a model's files. They know nothing of what the model computes, and many change nothing."""

from dataclasses import dataclass

import numpy as np

from gstore import proto


@dataclass
class Files:
    """A model in memory: its meta graph, its checkpoint's tensors by key, and its assets by name."""

    meta_graph: proto.MetaGraphDef
    tensors: dict[str, np.ndarray]
    assets: dict[str, bytes]

    def copy(self):
        """Return a copy that can be changed."""
        meta_graph = proto.MetaGraphDef.FromString(self.meta_graph.SerializeToString())
        return Files(meta_graph, dict(self.tensors), dict(self.assets))

    @property
    def functions(self):
        """The functions in the order in which they were traced. The library's own order varies from run to run."""
        return sorted(self.meta_graph.graph_def.library.function, key=lambda each: trace_number(each.signature.name))

    @property
    def bodies(self):
        """The nodes of the main graph, and those of each function."""
        return [self.meta_graph.graph_def.node, *(function.node_def for function in self.functions)]

    @property
    def nodes(self):
        """The nodes of all bodies."""
        return [node for body in self.bodies for node in body]


def trace_number(function):
    """Return the number that ends a function's name."""
    return int(function.rpartition("_")[2])


class NotApplicable(Exception):
    """The model has nothing to make this change to."""


def one(chance, items):
    """Return one of the items."""
    items = list(items)
    if not items:
        raise NotApplicable
    return chance.choice(items)


def two(chance, items, kind=lambda item: None):
    """Return two items of one kind."""
    items = list(items)
    first = one(chance, range(len(items)))
    second = one(chance, [at for at, item in enumerate(items) if at != first and kind(item) == kind(items[first])])
    return items[first], items[second]


def swap_items(chance, sequence, kind=lambda item: None):
    """Exchange two items of one kind in a list or a repeated field of scalars."""
    first, second = two(chance, range(len(sequence)), lambda at: kind(sequence[at]))
    sequence[first], sequence[second] = sequence[second], sequence[first]


def swap_field(first, second, field):
    """Exchange the values that two messages have in one scalar field."""
    value = getattr(first, field)
    setattr(first, field, getattr(second, field))
    setattr(second, field, value)


def node_kind(node):
    """Return a key that is equal for nodes which can take each other's place."""
    return node.op, [node.attr[key].type for key in ("T", "dtype") if key in node.attr]


def respelled(text, names):
    """Return an input or a tensor's name with its node renamed."""
    name, colon, port = text.removeprefix("^").partition(":")
    return "^" * text.startswith("^") + names.get(name, name) + colon + port


def swap_names(chance, files):
    """Two nodes of the main graph exchange their names, and the edges follow them."""
    nodes = files.bodies[0]
    first, second = two(chance, [node for node in nodes if node.op != "Const"], node_kind)
    names = {first.name: second.name, second.name: first.name}
    for node in nodes:
        node.name = names.get(node.name, node.name)
        node.input[:] = [respelled(text, names) for text in node.input]


def swap_consumers(chance, files):
    """Two nodes of one body exchange their names, and so their consumers."""
    body = chance.choice([files.bodies[0], one(chance, files.bodies)])
    swap_field(*two(chance, body, node_kind), "name")


def swap_inputs(chance, files):
    node = one(chance, [node for node in files.nodes if len(node.input) > 1])
    swap_items(chance, node.input, lambda text: text.startswith("^"))


def drop_control_input(chance, files):
    node = one(chance, [node for node in files.nodes if node.input and node.input[-1].startswith("^")])
    node.input.remove(one(chance, sorted(text for text in node.input if text.startswith("^"))))


def add_control_input(chance, files):
    nodes = files.bodies[0]
    effect = one(chance, [node for node in nodes if node.op.startswith("Assign")])
    one(chance, [node for node in nodes if node.op == "Identity"]).input.append(f"^{effect.name}")


def share_a_name(chance, files):
    first, second = two(chance, [node for node in files.nodes if "shared_name" in node.attr], node_kind)
    first.attr["shared_name"].s = chance.choice([second.attr["shared_name"].s, second.name.encode(), b"", b"other"])


def swap_shared_names(chance, files):
    first, second = two(chance, [node for node in files.nodes if "shared_name" in node.attr], node_kind)
    swap_field(first.attr["shared_name"], second.attr["shared_name"], "s")


def change_attribute(chance, files):
    values = [value for node in files.nodes for _, value in sorted(node.attr.items())]
    value = one(chance, [value for value in values if value.WhichOneof("value") in ("i", "b")])
    if value.HasField("b"):
        value.b = not value.b
    else:
        value.i += 1


def change_constant(chance, files):
    tensors = [node.attr["value"].tensor for node in files.nodes if node.op == "Const"]
    values = one(chance, [values for each in tensors for values in (each.float_val, each.int64_val) if values])
    values[0] += 1


def swap_strings(chance, files):
    """Two elements of a constant change places, such as a table's keys or those that a saver reads."""
    lists = [node.attr["value"].tensor.string_val for node in files.nodes if node.op == "Const"]
    swap_items(chance, one(chance, [each for each in lists if len(set(each)) > 1]))


def swap_callees(chance, files):
    values = [value for node in files.nodes for _, value in sorted(node.attr.items()) if value.HasField("func")]
    arities = {each.signature.name: len(each.signature.input_arg) for each in files.functions}
    swap_field(*two(chance, [value.func for value in values], lambda callee: arities[callee.name]), "name")


def swap_arguments(chance, files):
    signature = one(chance, files.functions).signature
    arguments = chance.choice([signature.input_arg, signature.output_arg])
    swap_field(*two(chance, arguments, lambda argument: argument.type), "name")


def drop_control_result(chance, files):
    function = one(chance, [each for each in files.functions if each.control_ret])
    name = one(chance, sorted(function.signature.control_output))
    function.signature.control_output.remove(name)
    del function.control_ret[name]
    for node in function.node_def:
        node.input[:] = [text for text in node.input if text != f"^{name}"]


def swap_signature_tensors(chance, files):
    _, signature = one(chance, sorted(files.meta_graph.signature_def.items()))
    infos = chance.choice([signature.inputs, signature.outputs])
    swap_field(*two(chance, [infos[key] for key in sorted(infos)], lambda info: info.dtype), "name")


def drop_from_collection(chance, files):
    lists = [collection.node_list.value for _, collection in sorted(files.meta_graph.collection_def.items())]
    names = one(chance, [each for each in lists if len(each) > 1])
    del names[chance.randrange(len(names))]


def swap_tensors(chance, files):
    first, second = two(chance, files.tensors, lambda key: (files.tensors[key].dtype, files.tensors[key].shape))
    if "OBJECT_GRAPH" in first + second:
        raise NotApplicable
    files.tensors[first], files.tensors[second] = files.tensors[second], files.tensors[first]


def change_tensor(chance, files):
    key = one(chance, [key for key, array in files.tensors.items() if array.dtype != object])
    files.tensors[key] = np.asarray(files.tensors[key] + 1, files.tensors[key].dtype)


def change_asset(chance, files):
    name = one(chance, files.assets)
    files.assets[name] = b"first\n" + files.assets[name]


def swap_assets(chance, files):
    swap_field(*two(chance, files.meta_graph.asset_file_def), "filename")


def swap_captures(chance, files):
    objects = files.meta_graph.object_graph_def
    function = objects.concrete_functions[one(chance, sorted(objects.concrete_functions, key=trace_number))]
    swap_items(chance, function.bound_inputs, lambda number: objects.nodes[number].WhichOneof("kind"))


def swap_children(chance, files):
    objects = files.meta_graph.object_graph_def.nodes
    parent = one(chance, [each for each in objects if len(each.children) > 1])
    swap_field(*two(chance, parent.children, lambda child: objects[child.node_id].WhichOneof("kind")), "local_name")


def swap_children_in_checkpoint(chance, files):
    key = one(chance, [key for key in files.tensors if "OBJECT_GRAPH" in key])
    objects = proto.TrackableObjectGraph.FromString(files.tensors[key].item())
    parent = one(chance, [each for each in objects.nodes if len(each.children) == 2])
    swap_field(*parent.children, "local_name")
    files.tensors[key] = np.array(objects.SerializeToString(), object)


def swap_in_argument_list(chance, files):
    """Two names of a method's arguments change places, or two of its default values."""
    specs = [each.function.function_spec.fullargspec for each in files.meta_graph.object_graph_def.nodes]
    values = [pair.value for spec in specs for pair in spec.named_tuple_value.values]
    lists = [each for value in values for each in (value.list_value.values, value.tuple_value.values) if len(each) > 1]
    first, second = two(chance, one(chance, lists))
    swap_field(first, second, first.WhichOneof("kind"))


CHANGES = [
    swap_names,
    swap_consumers,
    swap_inputs,
    drop_control_input,
    add_control_input,
    share_a_name,
    swap_shared_names,
    change_attribute,
    change_constant,
    swap_strings,
    swap_callees,
    swap_arguments,
    drop_control_result,
    swap_signature_tensors,
    drop_from_collection,
    swap_tensors,
    change_tensor,
    change_asset,
    swap_assets,
    swap_captures,
    swap_children,
    swap_children_in_checkpoint,
    swap_in_argument_list,
]


def changed_at_random(chance, files):
    """Return a copy of a model with one small change, and the name of that change."""
    while True:
        change, changed = chance.choice(CHANGES), files.copy()
        try:
            change(chance, changed)
        except NotApplicable:
            continue
        return changed, change.__name__
