"""Taking variables and tables out of a graph's savers, in the main graph and in the functions that those call."""

from collections import defaultdict
from collections.abc import Collection, Iterable, MutableSequence, Sequence
from typing import Any

import numpy as np

from gstore import proto
from gstore.core import attr_sets, inputs, tensor
from gstore.core.arrays import Mask
from gstore.core.columns import Columns
from gstore.core.errors import MutationError
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import NewNode
from gstore.edit.transforms.functions import function_def, remove_arguments, write_functions
from gstore.tf.annotations import OUTPUT_SHAPES
from gstore.tf.ops import families

# For each op that saves, the index of its first tensor. The inputs between the file's name and that one are lists.
_FIRST_TENSOR = {"Save": 2, "SaveSlices": 3, "SaveV2": 3}
_RESTORED_LISTS = slice(1, 3)  # the inputs of a RestoreV2 that hold its keys and slices
_READ_ONLY = "_read_only_resource_inputs"


def trim_savers(context: EditContext, columns: Columns, of_savers: Mask, dropped: Collection[str]) -> None:
    """Make the savers independent of the `dropped` nodes. `of_savers` marks the nodes that only a saver needs.

    The nodes of the main graph that this leaves unused are still there afterwards.
    """
    positions = np.flatnonzero(of_savers).tolist()
    nodes = [_node_def(context, columns, at) for at in positions]
    originals = [node.SerializeToString(deterministic=True) for node in nodes]
    functions: dict[str, proto.FunctionDef] = {}
    _Trimmer(context, nodes, functions, in_function=False).trim(dropped)

    builder = context.new_delta()
    rows = columns.rows(np.array(positions, int))
    builder.add(
        NewNode(node.name, node.op, list(map(inputs.parse, node.input)), node.attr, node.device, in_place_of=row)
        for row, node, original in zip(rows, nodes, originals, strict=True)
        if node.SerializeToString(deterministic=True) != original
    )
    write_functions(context.state, builder, functions.values())
    builder.apply()


def _node_def(context: EditContext, columns: Columns, at: int) -> proto.NodeDef:
    """Return the main graph's node at position `at` as a NodeDef."""
    row = columns.row(at)
    node = proto.NodeDef(name=row.name, op=row.op, device=row.device)
    node.MergeFromString(attr_sets.to_wire(row.attrs, context.state.reader.blob))
    node.input.extend(inputs.spell(*edge.input) for edge in columns.inputs_of(at))
    return node


class _Trimmer:
    """Takes dropped nodes out of one body's saver nodes, in place. The functions that it changes go in `functions`."""

    def __init__(
        self,
        context: EditContext,
        nodes: Sequence[proto.NodeDef],
        functions: dict[str, proto.FunctionDef],
        in_function: bool,
    ) -> None:
        self._context = context
        self._nodes = {node.name: node for node in nodes}
        self._functions = functions
        self._in_function = in_function
        self._gone: set[str] = set()
        self._consumers: dict[str, list[proto.NodeDef]] = defaultdict(list)
        for node in nodes:
            for source in {read.src for read in self._reads(node)}:
                self._consumers[source].append(node)

    def trim(self, dropped: Iterable[str]) -> set[str]:
        """Make the nodes independent of `dropped`. Return the names that the others no longer read or wait for."""
        self._drop_with_consumers(dropped)
        for node in self._staying(_FIRST_TENSOR):
            self._trim_save(node)
        for node in self._staying({"Pack"}):
            self._trim_list_of_shards(node)
        for node in self._staying(families.CALL):
            self._trim_call(node)
        self._drop_unread()
        for node in self._staying({"RestoreV2"}):
            self._trim_restore(node)
        self._drop_unread()

        gone_controls = {f"^{name}" for name in self._gone}
        for node in self._nodes.values():
            if node.name not in self._gone:
                node.input[:] = [text for text in node.input if text not in gone_controls]
        return self._gone

    def _staying(self, ops: Collection[str]) -> list[proto.NodeDef]:
        """Return the nodes with one of these ops that have not been dropped."""
        return [node for node in self._nodes.values() if node.op in ops and node.name not in self._gone]

    def _reads(self, node: proto.NodeDef) -> list[inputs.Input]:
        """Return a node's regular inputs."""
        return [inputs.parse(text, self._in_function) for text in node.input if not text.startswith("^")]

    def _gone_inputs(self, node: proto.NodeDef) -> set[int]:
        """Return the indexes of a node's regular inputs that read a dropped node."""
        return {index for index, read in enumerate(self._reads(node)) if read.src in self._gone}

    def _drop_with_consumers(self, names: Iterable[str]) -> None:
        """Drop the named nodes and all downstream of them, up to the nodes that can do without an input."""
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in self._gone:
                self._gone.add(name)
                pending += [node.name for node in self._consumers[name] if not self._can_lose_inputs(node)]

    def _can_lose_inputs(self, node: proto.NodeDef) -> bool:
        """Return whether a node can be trimmed: a save, a list of shards, or a call that saves or restores."""
        if node.op in families.CALL:
            return self._saves_or_restores(node.attr["f"].func.name)
        if node.op == "Pack":
            return any(each.op == "MergeV2Checkpoints" for each in self._consumers[node.name])
        return node.op in _FIRST_TENSOR

    def _saves_or_restores(self, function: str) -> bool:
        """Return whether a function, or any that it calls, has an op that saves or restores."""
        state = self._context.state
        bodies = (state.body(name).columns() for name in state.library.called_from([function]))
        return any(body.is_op({*_FIRST_TENSOR, *families.RESTORE}).any() for body in bodies)

    def _drop_unread(self) -> None:
        """Drop the identities and constants that only dropped nodes read."""
        pending = self._staying({"Const", "Cast", "Reshape", *families.IDENTITY, *families.RESTORE})
        candidates = {node.name for node in pending}
        while pending:
            node = pending.pop()
            consumers = self._consumers[node.name]
            is_unread = bool(consumers) and all(each.name in self._gone for each in consumers)
            if is_unread and node.name not in self._gone:
                self._gone.add(node.name)
                pending += [self._nodes[read.src] for read in self._reads(node) if read.src in candidates]

    def _trim_save(self, node: proto.NodeDef) -> None:
        """Take the dropped tensors out of a save op and its lists. Drop the op if it has no tensor left."""
        first = _FIRST_TENSOR[node.op]
        reads = self._reads(node)
        lost = self._gone_inputs(node)
        if not lost:
            return
        if lost >= set(range(first, len(reads))):
            file = self._nodes.get(reads[0].src)
            shard = [file.name] if file is not None and file.op == "ShardedFilename" else []
            self._drop_with_consumers([node.name, *shard])
            return
        if min(lost) < first:
            raise self._refusal(node)
        entries = {index - first for index in lost}
        for read in reads[1:first]:
            self._trim_strings(node, read.src, entries)
        _delete(node.attr["dtypes" if node.op == "SaveV2" else "T"].list.type, entries)
        _delete(node.input, lost)

    def _trim_list_of_shards(self, node: proto.NodeDef) -> None:
        """Take the dropped shards out of the Pack that lists them.

        An empty shard is not written, so cannot be merged.
        """
        lost = self._gone_inputs(node)
        if len(lost) == len(self._reads(node)):
            self._drop_with_consumers([node.name])
        elif lost:
            _delete(node.input, lost)
            node.attr["N"].i -= len(lost)
            node.attr.pop(OUTPUT_SHAPES, None)

    def _trim_restore(self, node: proto.NodeDef) -> None:
        """Remove the outputs of a RestoreV2 that only dropped nodes read, and renumber the rest."""
        read_by_gone: set[int] = set()
        read_by_others: set[int] = set()
        for consumer in self._consumers[node.name]:
            ports = read_by_gone if consumer.name in self._gone else read_by_others
            ports.update(read.output_index for read in self._reads(consumer) if read.src == node.name)
        lost = read_by_gone - read_by_others
        if not lost:
            return
        for read in self._reads(node)[_RESTORED_LISTS]:
            self._trim_strings(node, read.src, lost)
        staying = [port for port in range(len(node.attr["dtypes"].list.type)) if port not in lost]
        new_ports = {old: new for new, old in enumerate(staying)}
        _delete(node.attr["dtypes"].list.type, lost)
        if OUTPUT_SHAPES in node.attr:
            _delete(node.attr[OUTPUT_SHAPES].list.shape, lost)

        output = f"{node.name}:tensors" if self._in_function else node.name
        for consumer in self._consumers[node.name]:
            for index, read in enumerate(self._reads(consumer)):
                is_moved = read.src == node.name and new_ports.get(read.output_index) != read.output_index
                if is_moved and consumer.name not in self._gone:
                    if read.output_index not in new_ports:
                        raise self._refusal(node)
                    consumer.input[index] = f"{output}:{new_ports[read.output_index]}"

    def _trim_strings(self, reader: proto.NodeDef, name: str, entries: Collection[int]) -> None:
        """Delete entries from the constant `name`, a list of keys or slices that only `reader` may read."""
        constant = self._nodes.get(name)
        if constant is None or constant.op != "Const" or len(self._consumers[name]) > 1:
            raise self._refusal(reader)
        strings = tensor.to_array(constant.attr["value"].tensor).ravel()
        if max(entries) >= len(strings):
            raise self._refusal(reader)
        constant.attr["value"].CopyFrom(tensor.as_attr(np.delete(strings, sorted(entries))))
        if OUTPUT_SHAPES in constant.attr:
            del constant.attr[OUTPUT_SHAPES].list.shape[:]
            constant.attr[OUTPUT_SHAPES].list.shape.append(constant.attr["value"].tensor.tensor_shape)

    def _trim_call(self, call: proto.NodeDef) -> None:
        """Remove a call's dropped inputs, and trim its function to do without those arguments."""
        lost = self._gone_inputs(call)
        if not lost:
            return
        name = call.attr["f"].func.name
        function = function_def(self._context.state, name)
        arguments = [argument.name for argument in function.signature.input_arg]
        if name in self._functions or len(arguments) != len(self._reads(call)):
            raise self._refusal(call)
        self._functions[name] = function

        trimmer = _Trimmer(self._context, function.node_def, self._functions, in_function=True)
        gone = trimmer.trim(arguments[index] for index in lost)
        if any(inputs.parse(text, in_function=True).src in gone for text in function.ret.values()):
            raise self._refusal(call)
        _remove_nodes(function, gone)
        remove_arguments(function, lost)

        if _READ_ONLY in call.attr:
            staying = [index for index in range(len(arguments)) if index not in lost]
            read_only = set(call.attr[_READ_ONLY].list.i)
            call.attr[_READ_ONLY].list.i[:] = [new for new, old in enumerate(staying) if old in read_only]
        _delete(call.attr["Tin"].list.type, lost)
        _delete(call.input, lost)

    def _refusal(self, node: proto.NodeDef) -> MutationError:
        """Return the error for a saver node that cannot be trimmed."""
        problem = f"the weights that are cut off cannot be taken out of the saver's {node.op} {node.name!r}"
        return self._context.refusal(problem, advice=FREEZE_FIRST)


def _remove_nodes(function: proto.FunctionDef, names: Collection[str]) -> None:
    """Remove the named nodes from a function, with their control results."""
    _delete(function.node_def, [index for index, node in enumerate(function.node_def) if node.name in names])
    for result in [result for result, node in function.control_ret.items() if node in names]:
        del function.control_ret[result]
    signature = function.signature
    signature.control_output[:] = [result for result in signature.control_output if result in function.control_ret]


def _delete(items: MutableSequence[Any], indexes: Iterable[int]) -> None:
    """Delete the items at these indexes, ignoring any index past the end."""
    for index in sorted(indexes, reverse=True):
        del items[index : index + 1]
