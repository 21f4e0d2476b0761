"""Sorting attributes into those that are compared as they are, those that name something, and those that are noise."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from gstore import proto
from gstore.core import attr_sets, wire
from gstore.core.attr_sets import Stored
from gstore.history.compare.canonical_nodes import canonical_nodes_of
from gstore.tf.library import GRADIENT_ATTR
from gstore.tf.state import State

# The attributes that are known to change no result. Any other counts, even if it starts with an underscore.
NOISE = frozenset(
    {
        "debug_name",
        "_user_specified_name",
        "_construction_context",
        # These choose a device or a cluster by a name.
        "_class",
        "_XlaScope",
        # Python keeps these to work out control edges, which are compared themselves.
        "_acd_function_control_output",
        "_collective_manager_ids",
        "_has_manual_control_dependencies",
        "_read_only_resource_inputs",
        # Python keeps these to reuse the gradients that it has traced.
        "backward_function_name",
        "forward_function_name",
    }
)
SHARED_NAME = "shared_name"
IMPLEMENTS = "api_implements"
# Exports number these names anew. What counts is which nodes or functions have the same one.
_NAMING = frozenset({SHARED_NAME, GRADIENT_ATTR, IMPLEMENTS, "frame_name"})
_SHAPE_ANNOTATIONS = frozenset({"_output_shapes", "_input_shapes"})
_SESSION_CONFIG = "config_proto"
_GRAPH_OPTIONS = 10  # the field of a ConfigProto that can change results. The others describe the exporting machine


class Attributes(NamedTuple):
    """The attributes of a node, a function or an argument. All but `names` are keyed by words for a message."""

    facts: dict[str, Hashable]
    annotations: dict[str, Hashable]
    functions: dict[str, str]  # the functions of the library that the values refer to
    names: dict[str, bytes]  # by the attribute's key


def of_node(state: State, op: str, attrs: bytes) -> Attributes:
    """Sort a node's encoded attributes by what they mean, with the defaults filled in."""
    return sorted_out(state, canonical_nodes_of(state).defaults(op) | dict(attr_sets.decode(attrs).values))


def sorted_out(state: State, values: Mapping[str, Stored], label: str = "attr") -> Attributes:
    """Sort attributes by what they mean. `label` is the word in front of each key."""
    found = Attributes({}, {}, {}, {})
    for key, stored in values.items():
        if key in NOISE:
            continue
        words = f"{label} {key}"
        value = attr_sets.without_weights(stored, state.reader.blob)
        if key in _SHAPE_ANNOTATIONS:
            found.annotations[words] = stored
        elif key in _NAMING and value.s:
            found.names[key] = value.s
        elif key == _SESSION_CONFIG:
            found.facts[words] = _graph_options(value.s)
        elif value.s and (text := value.s.decode(errors="replace")) in state.library:
            found.facts[words] = stored  # the text may or may not be meant as the function's name
            found.functions[f"{words}, as a function"] = text
        elif functions := _take_functions(state, value):
            found.facts[words] = wire.canonical(value)
            found.functions.update({f"{words}, function {number}": name for number, name in functions.items()})
        else:
            found.facts[words] = stored
    return found


def _graph_options(config: bytes) -> bytes:
    """Return the graph options in a serialised ConfigProto, or all its bytes if it does not parse."""
    try:
        return b"".join(wire.take(config, _GRAPH_OPTIONS).payloads)
    except wire.PARSE_ERRORS:
        return config


def _take_functions(state: State, value: proto.AttrValue) -> dict[int, str]:
    """Blank the names of the library's functions in a value, at any depth, and return them by their places."""
    references = attr_sets.named_functions(value)
    for reference in references:  # the list grows during the loop
        for key in sorted(reference.attr):
            references += attr_sets.named_functions(reference.attr[key])
    names = {number: each.name for number, each in enumerate(references) if each.name in state.library}
    for number in names:
        references[number].name = ""
    return names
