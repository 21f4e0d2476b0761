"""What `tf.saved_model.load` is told of a function's arguments and results: nested structures of tensor specs."""

from typing import Any

from gstore import proto

_NO_TENSORS = (None, "none_value", "float64_value", "int64_value", "string_value", "bool_value")
_ONLY_DESCRIBE = ("tensor_shape_value", "tensor_dtype_value")


def tensor_specs(structure: proto.StructuredValue) -> list[proto.TensorSpecProto] | None:
    """Return a structure's tensor specs, in the order of the function's tensors. Changing one changes the structure.

    Return None if the structure holds something that stands for several tensors, such as a ragged tensor.
    """
    specs = []
    pending = [structure]
    while pending:
        value = pending.pop()
        kind = value.WhichOneof("kind")
        if kind == "tensor_spec_value":
            specs.append(value.tensor_spec_value)
        elif kind not in _NO_TENSORS + _ONLY_DESCRIBE:
            members = _members(value, kind)
            if members is None:
                return None
            pending += reversed(members)
    return specs


def _members(value: Any, kind: str | None) -> list[proto.StructuredValue] | None:
    """Return the members of a dict, named tuple, list or tuple in TensorFlow's order, or None for any other value."""
    if kind == "dict_value":
        return [value.dict_value.fields[key] for key in sorted(value.dict_value.fields)]
    if kind == "named_tuple_value":
        return [pair.value for pair in value.named_tuple_value.values]
    if kind in ("list_value", "tuple_value"):
        return list(getattr(value, kind).values)
    return None
