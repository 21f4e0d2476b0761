"""Dropping the objects of a TensorFlow 2 model that its signatures no longer need.

Objects are known by position, in the model and in its checkpoint. So a dropped object is replaced by an empty one.
"""

from collections.abc import Collection, Iterable, Iterator

from gstore import proto
from gstore.core import attr_sets, inputs
from gstore.core.errors import listed
from gstore.core.traversal import reachable
from gstore.core.values import DType
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.context import EditContext
from gstore.tf import assets, wrappers
from gstore.tf.state import State
from gstore.tf.variables.objects import variable_keys

_HOLDING_VALUES = ("variable", "resource", "constant", "asset", "captured_tensor")  # kinds of object
_SEQUENCES = ("trackable_list_wrapper", "trackable_tuple_wrapper")


def nodes_of_objects(state: State) -> dict[int, tuple[str, ...]]:
    """Return for each variable, constant and asset object the nodes of the main graph that stand for it."""
    objects = state.meta_graph.object_graph
    saved = state.checkpoint.object_graph()
    nodes = {}
    for number, key in variable_keys(objects, saved if saved.nodes else None).items():
        variable = state.variables.of_key(key)
        nodes[number] = variable.nodes if variable else ()
    files = assets.listed(state)
    for number, each in enumerate(objects.nodes):
        if each.HasField("constant"):
            nodes[number] = (each.constant.operation,)
        elif each.HasField("asset") and each.asset.asset_file_def_index < len(files):
            nodes[number] = (inputs.parse(files[each.asset.asset_file_def_index].tensor_info.name).src,)
    return nodes


def needed_objects(objects: proto.SavedObjectGraph, others: Iterable[int] = ()) -> set[int]:
    """Return the signatures' objects and `others`, with all that `tf.saved_model.load` needs to make and run them."""

    def existing(numbers: list[int]) -> list[int]:
        """Return the numbers that belong to an object. A damaged file may have others."""
        return [number for number in numbers if 0 <= number < len(objects.nodes)]

    def needs(number: int) -> list[int]:
        """Return the objects that an object needs directly."""
        saved = objects.nodes[number]
        numbers = [*_bound_to(objects, saved), *(link.node_id for link in saved.dependencies)]
        if saved.HasField("resource"):
            numbers += _methods(objects, saved)
        return existing(numbers)

    signatures = [link.node_id for link in wrappers.signature_map(objects).children]
    return set(reachable(existing([*others, *signatures]), needs))


def functions_run(state: State, objects: proto.SavedObjectGraph, numbers: Iterable[int]) -> set[str]:
    """Return the functions of the objects with these numbers, and all the functions that they call."""
    return state.library.called_from(name for each in numbers for name in wrappers.functions_of(objects.nodes[each]))


def may_hold_weights(state: State, function: str) -> bool:
    """Return whether a function has a constant that is neither a scalar nor int32, the type of sizes and axes."""
    constants = state.body(function).search("", ["Const"])
    values = (attr_sets.peek(attr_sets.values_of(row.attrs).get("value")).tensor for row in constants)
    return any(value.tensor_shape.dim and value.dtype != DType.INT32 for value in values)


def _bound_to(objects: proto.SavedObjectGraph, each: proto.SavedObject) -> Iterator[int]:
    """Yield the objects that an object's functions capture as bound inputs."""
    for name in wrappers.functions_of(each):
        if name in objects.concrete_functions:
            yield from objects.concrete_functions[name].bound_inputs


def _methods(objects: proto.SavedObjectGraph, resource: proto.SavedObject) -> Iterator[int]:
    """Yield the function objects that create, fill, save and restore a resource such as a table."""
    for link in resource.children:
        if 0 <= link.node_id < len(objects.nodes) and wrappers.functions_of(objects.nodes[link.node_id]):
            yield link.node_id
    for saveable in resource.saveable_objects.values():
        yield from (saveable.save_function, saveable.restore_function)


class Dropped:
    """The objects (`numbers`) and the functions (`functions`) to drop from an object graph.

    A function goes if it is bound to an object that goes, or runs one of `cut_off`, whose constants may be weights.
    """

    def __init__(self, context: EditContext, needed: Collection[int], cut_off: set[str]) -> None:
        self._context = context
        self._needed = needed
        self._objects = objects = context.state.meta_graph.object_graph
        unneeded = {number: each for number, each in enumerate(objects.nodes) if number not in needed}
        with_values = {number for number, each in unneeded.items() if each.WhichOneof("kind") in _HOLDING_VALUES}
        resources = [unneeded[number] for number in with_values if unneeded[number].HasField("resource")]
        methods = {number for each in resources for number in _methods(objects, each) if number in unneeded}

        self.functions = {name for number in methods for name in wrappers.functions_of(unneeded[number])}
        for name, function in objects.concrete_functions.items():
            runs_cut_off = bool(cut_off) and not cut_off.isdisjoint(context.state.library.called_from([name]))
            if runs_cut_off or not with_values.isdisjoint(function.bound_inputs):
                self.functions.add(name)
        self.functions -= {name for number in needed for name in wrappers.functions_of(objects.nodes[number])}
        offered = {number: set(wrappers.functions_of(each)) for number, each in unneeded.items()}
        self.numbers = with_values | {number for number, names in offered.items() if names and names <= self.functions}
        self._unlinked = self.numbers - self._owners_of_needed_state()

    def __bool__(self) -> bool:
        return bool(self.numbers or self.functions)

    def methods_of_model(self) -> list[str]:
        """Return the names of the model's own methods that are dropped, such as `train`."""
        links = self._objects.nodes[0].children if self.numbers else ()
        lost = [link for link in links if link.node_id in self.numbers]
        return [link.local_name for link in lost if wrappers.functions_of(self._objects.nodes[link.node_id])]

    def trimmed_model(self) -> proto.SavedObjectGraph:
        """Return a copy of the model's object graph without the dropped objects and functions."""
        self._check_restorable()
        objects = wrappers.editable_objects(self._context.state)
        for name in self.functions.intersection(objects.concrete_functions):
            del objects.concrete_functions[name]
        for number, each in enumerate(objects.nodes):
            if number in self.numbers:
                children = [] if number in self._unlinked else list(each.children)
                each.CopyFrom(proto.SavedObject(user_object=wrappers.EMPTY_OBJECT, children=children))
            elif each.HasField("function"):
                traces = each.function.concrete_functions
                traces[:] = [name for name in traces if name not in self.functions]
            for name in self._lost_saveables(each):
                del each.saveable_objects[name]
            self._unlink(number, each)
            dependencies = [link for link in each.dependencies if link.node_id not in self.numbers]
            del each.dependencies[:]
            each.dependencies.extend(dependencies)
        return objects

    def trimmed_checkpoint(self, saved: proto.TrackableObjectGraph) -> proto.TrackableObjectGraph:
        """Return a copy of the checkpoint's own record of the objects, trimmed as the model's is."""
        trimmed = proto.TrackableObjectGraph()
        trimmed.CopyFrom(saved)
        for number, (each, of_model) in enumerate(zip(trimmed.nodes, self._objects.nodes, strict=False)):
            if number in self._unlinked:
                each.Clear()
            elif number in self.numbers:
                each.ClearField("attributes")
            for name in self._lost_saveables(of_model):
                for at in reversed(range(len(each.attributes))):
                    if each.attributes[at].name == name:
                        del each.attributes[at]
            self._unlink(number, each)
        return trimmed

    def _unlink(self, number: int, each: "proto.SavedObject | proto.TrackableObjectGraph.TrackableObject") -> None:
        """Remove an object's links to the dropped objects. A list closes its gaps."""
        children = [link for link in each.children if link.node_id not in self._unlinked]
        if len(children) < len(each.children):
            del each.children[:]
            each.children.extend(children)
            if self._objects.nodes[number].user_object.identifier in _SEQUENCES:
                elements = [link for link in each.children if link.local_name.isdecimal()]
                for index, link in enumerate(elements):
                    link.local_name = str(index)
        for at in reversed(range(len(each.slot_variables))):
            if each.slot_variables[at].slot_variable_node_id in self.numbers:
                del each.slot_variables[at]

    def _owners_of_needed_state(self) -> set[int]:
        """Return the dropped resources that own a variable or table that stays.

        They keep their links, because the state that stays is restored by its path.
        """
        nodes = self._objects.nodes

        def staying_children(number: int) -> list[int]:
            """Return an object's children that are not dropped."""
            children = [link.node_id for link in nodes[number].children]
            return [child for child in children if 0 <= child < len(nodes) and child not in self.numbers]

        def is_needed_state(number: int) -> bool:
            """Return whether an object is a needed variable or resource."""
            return number in self._needed and nodes[number].WhichOneof("kind") in ("variable", "resource")

        resources = [number for number in self.numbers if nodes[number].HasField("resource")]
        return {number for number in resources if any(map(is_needed_state, reachable([number], staying_children)))}

    def _lost_saveables(self, each: proto.SavedObject) -> list[str]:
        """Return the names of an object's saveables whose save or restore function is dropped."""
        saveables = each.saveable_objects.items()
        return [name for name, one in saveables if self.numbers & {one.save_function, one.restore_function}]

    def _check_restorable(self) -> None:
        """Refuse if something that stays is restored together with something that goes."""
        nodes = self._objects.nodes
        savers = sorted({each.registered_saver for each in nodes if each.registered_saver})
        if savers:
            problem = f"the weights that are cut off cannot be taken out of the registered saver {listed(savers)}"
            raise self._context.refusal(problem, advice=FREEZE_FIRST)
        for each in nodes:
            entangled = [
                slot.slot_variable_node_id
                for slot in each.slot_variables
                if slot.original_variable_node_id in self.numbers
            ]
            for name in self._lost_saveables(each):
                entangled += _bound_to(self._objects, nodes[each.saveable_objects[name].restore_function])
            staying = [nodes[number] for number in entangled if number in self._needed]
            names = [one.variable.name for one in staying if one.HasField("variable")]
            if names:
                problem = f"the variables {listed(names, 3)} are restored together with weights that are cut off"
                raise self._context.refusal(problem, advice=FREEZE_FIRST)
