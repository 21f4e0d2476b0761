"""Finding what belongs to a variable: its objects, and the slots that an optimizer keeps for it."""

from gstore.tf.state import State
from gstore.tf.variables.discovery import ModelVariable
from gstore.tf.variables.objects import variable_keys


def variables_of_objects(state: State) -> dict[int, ModelVariable]:
    """Return the variable of each object that is one, by the object's id."""
    saved = state.checkpoint.object_graph()
    keys = variable_keys(state.meta_graph.object_graph, saved if saved.nodes else None)
    variables = {number: state.variables.of_key(key) for number, key in keys.items()}
    return {number: variable for number, variable in variables.items() if variable}


def possible_slots(state: State, variable: ModelVariable) -> list[ModelVariable]:
    """Return the variables of the same shape that the object graph lists as slots of one, or that are named like that.

    Optimizers name a slot "dense/kernel/Adam", "Adam/m/dense/kernel" or "adam/dense_kernel_momentum".
    """
    by_object = variables_of_objects(state)
    own_objects = {number for number, each in by_object.items() if each.name == variable.name}
    links = [link for saved in state.meta_graph.object_graph.nodes for link in saved.slot_variables]
    numbers = [link.slot_variable_node_id for link in links if link.original_variable_node_id in own_objects]
    listed = {by_object[number].name for number in numbers if number in by_object}

    def is_slot(name: str) -> bool:
        """Return whether a variable is listed as a slot, or named like one."""
        has_joined_name = f"_{variable.name.replace('/', '_')}_" in name.replace("/", "_") and "/" in variable.name
        return (
            name in listed
            or name.startswith(f"{variable.name}/")
            or name.endswith(f"/{variable.name}")
            or has_joined_name
        )

    return [each for each in state.variables.values() if each.shape == variable.shape and is_slot(each.name)]
