#!/usr/bin/env python3
"""Refresh gstore's table of the ranks that TensorFlow's import accepts for each input of each op.

Op definitions do not hold these, so they are found by trial: one input gets each rank in turn, while the shapes of
the others are unknown or vague. A rank counts as refused only if it is refused in every trial.
Run it with tensorflow-cpu installed, then commit gstore/tf/ops/input_ranks.json.
"""

import json
import multiprocessing
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.client import pywrap_tf_session as c_api

from gstore.tf.ops.registry import builtin_ops, cpu_kernels

AttrValue = tf.compat.v1.AttrValue
Attrs = dict[str, AttrValue]
Shape = tuple[int | None, ...] | None
Shapes = dict[str, Shape]  # by the name of an input; any other input has an unknown shape

TABLE = Path(__file__).resolve().parent.parent / "gstore/tf/ops/input_ranks.json"
RANKS = range(8)
UNLIMITED = 6  # an input that takes this rank or the next is taken to have no upper limit
OPS_PER_PROCESS = 50


def values_to_try(attr: OpDef.AttrDef, is_length: bool) -> list[AttrValue]:
    """Return some values for an attribute, the likeliest first. There are none if it is too hard to make one up."""
    default = [attr.default_value] if attr.HasField("default_value") else []
    allowed = attr.allowed_values.list
    if attr.type == "type":
        is_float = not allowed.type or tf.float32.as_datatype_enum in allowed.type
        return default or [AttrValue(type=tf.float32.as_datatype_enum if is_float else allowed.type[0])]
    if attr.type == "list(type)":
        return [AttrValue(list={"type": [allowed.type[0] if allowed.type else tf.float32.as_datatype_enum]})]
    if attr.type == "int":
        numbers = [1, 2] if is_length else [1, 2, 0, -1]
        numbers = [max(number, attr.minimum) for number in numbers] if attr.has_minimum else numbers
        return ([] if is_length else default) + [AttrValue(i=number) for number in numbers]
    if attr.type == "bool":
        return [*default, AttrValue(b=False), AttrValue(b=True)]
    if attr.type == "string":
        return default + [AttrValue(s=text) for text in allowed.s or [b""]]
    if attr.type == "float":
        return default or [AttrValue(f=1)]
    if attr.type == "shape":
        return [AttrValue(shape={"unknown_rank": True})]
    if attr.type == "list(shape)":
        return [AttrValue(list={"shape": [{"unknown_rank": True}]}), *default]
    if attr.type == "list(int)":
        return default + [AttrValue(list={"i": [1] * length}) for length in (4, 5)]
    return default


def attribute_sets(op: OpDef) -> Iterator[Attrs]:
    """Yield the likeliest attributes of an op, and then those that differ from them in one value."""
    lengths = {argument.number_attr for argument in op.input_arg}
    choices = {attr.name: values_to_try(attr, attr.name in lengths) for attr in op.attr}
    if not all(choices.values()):
        return
    first = {key: values[0] for key, values in choices.items()}
    yield first
    for key, values in choices.items():
        yield from (first | {key: value} for value in values if value != first[key])


class Trials:
    """A graph in which to try out nodes."""

    def __init__(self, uses_constants: bool) -> None:
        self.uses_constants = uses_constants
        self._graph = tf.Graph()
        self._source = cache(self._new_source)
        self._count = 0

    def _new_source(self, dtype: int, shape: Shape, is_ref: bool) -> tf.Tensor:
        """Add a placeholder, or a variable for a reference. An integer scalar is -1, which can stand for any shape."""
        with self._graph.as_default():
            if shape == () and not is_ref and dtype in (tf.int32, tf.int64) and self.uses_constants:
                return tf.constant(-1, tf.as_dtype(dtype))
            make = tf.raw_ops.VariableV2 if is_ref else tf.raw_ops.Placeholder
            return make(dtype=dtype, shape=shape)

    def accepts(self, op: OpDef, attrs: Attrs, shapes: Shapes) -> bool:
        """Return whether TensorFlow accepts a node whose inputs have these shapes."""
        sources = []
        for argument in op.input_arg:
            if argument.type_list_attr:
                dtypes = list(attrs[argument.type_list_attr].list.type)
            else:
                count = attrs[argument.number_attr].i if argument.number_attr else 1
                dtypes = [argument.type or attrs[argument.type_attr].type] * count
            given = shapes.get(argument.name)
            sources.append([self._source(dtype, given, argument.is_ref)._as_tf_output() for dtype in dtypes])
        self._count += 1
        with self._graph._c_graph.get() as graph:  # the C API is many times as fast as tf.raw_ops
            node = c_api.TF_NewOperation(graph, op.name, f"trial{self._count}")
        for argument, outputs in zip(op.input_arg, sources, strict=True):
            if is_list(argument):
                c_api.TF_AddInputList(node, outputs)
            else:
                c_api.TF_AddInput(node, outputs[0])
        for key, value in attrs.items():
            c_api.TF_SetAttrValueProto(node, key.encode(), value.SerializeToString())
        try:
            c_api.TF_FinishOperation(node)
        except tf.errors.OpError:
            return False
        return True


def is_list(argument: OpDef.ArgDef) -> bool:
    """Return whether an argument is a list of tensors."""
    return bool(argument.number_attr or argument.type_list_attr)


def input_ranks(name: str) -> dict[str, list[int | None]]:
    """Return the least and the greatest rank of each of an op's inputs that has a limit. None is no upper limit."""
    op = OpDef.FromString(builtin_ops()[name].SerializeToString())
    has_free_text = any(attr.name in ("equation", "data_format") and not attr.allowed_values.list.s for attr in op.attr)
    has_rank_attribute = any("rank" in attr.name.lower() for attr in op.attr)
    if has_free_text or has_rank_attribute or not op.input_arg:
        return {}
    trials, with_constants = Trials(uses_constants=False), Trials(uses_constants=True)
    names = [argument.name for argument in op.input_arg]
    backgrounds: list[Shapes] = [{}, {names[0]: (None,) * 4}, dict.fromkeys(names, (None, None))]
    settings = [(attrs, shapes) for attrs in attribute_sets(op) for shapes in backgrounds]
    valid = [(attrs, shapes) for attrs, shapes in settings if trials.accepts(op, attrs, shapes)]

    def takes(argument: str, rank: int) -> bool:
        """Return whether any trial accepts this rank for an input."""
        ways = [(trials, (None,) * rank), (trials if rank else with_constants, (1,) * rank)]
        return any(way.accepts(op, attrs, rest | {argument: shape}) for attrs, rest in valid for way, shape in ways)

    found = {}
    for argument in op.input_arg:
        if argument.type_list_attr:  # each tensor of such a list may have its own rule
            continue
        least = next((rank for rank in RANKS if takes(argument.name, rank)), None)
        most = next((rank for rank in reversed(RANKS) if takes(argument.name, rank)), None)
        if most is not None and (least or most < UNLIMITED):
            found[argument.name] = [least, most if most < UNLIMITED else None]
    return found


def ranks_of_ops(names: list[str]) -> dict[str, dict[str, list[int | None]]]:
    """Return the table's entries for some ops."""
    return {name: ranks for name in names if (ranks := input_ranks(name))}


def in_own_process(names: list[str]) -> dict[str, dict[str, list[int | None]]]:
    """Return the entries for some ops, without those whose shape function crashes TensorFlow."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=lambda: results.put(ranks_of_ops(names)))
    process.start()
    process.join()
    if process.exitcode == 0:
        return results.get()
    if len(names) == 1:
        print(f"left out {names[0]}")
        return {}
    half = len(names) // 2
    return in_own_process(names[:half]) | in_own_process(names[half:])


if __name__ == "__main__":
    ops = sorted(name for name in builtin_ops() if cpu_kernels(name) and not name.startswith("_"))
    table = {}
    for start in range(0, len(ops), OPS_PER_PROCESS):
        table |= in_own_process(ops[start : start + OPS_PER_PROCESS])
    lines = [f"{json.dumps(name)}: {json.dumps(ranks)}" for name, ranks in table.items()]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
