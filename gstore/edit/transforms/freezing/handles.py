"""Following a variable's handle to all its uses: to see whether they only read it, and to make them take its value."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gstore import proto
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.wiring import Use, Wiring
from gstore.core import tensor
from gstore.core.rows import StandIn
from gstore.core.values import DType, Shape
from gstore.edit.constants import constant_attrs
from gstore.tf.annotations import BRANCH_SHAPES, OUTPUT_SHAPES
from gstore.tf.ops import families

_READING = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"})
_INITIALIZED_CHECKS = frozenset({"VarIsInitializedOp", "IsVariableInitialized"})
_WITHOUT_REFERENCE = {"RefIdentity": "Identity", "RefEnter": "Enter", "RefSwitch": "Switch"}
_PASSING = frozenset({"Identity", "IdentityN", "Enter", "Switch"})
_READ_ONLY_INPUTS = "_read_only_resource_inputs"


class Weight(NamedTuple):
    """The type and shape of the value that replaces a handle.

    The consumers of a reference variable mostly take its value already.
    """

    dtype: DType
    shape: Shape
    is_reference: bool = False


class Uses:
    """The uses of tensors in one expanded body."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self._by_output = wiring.uses()

    def of(self, handle: InlinedOutput, is_reference: bool) -> Iterator[Use]:
        """Yield each use of a handle, including the uses that only pass it on."""
        seen = {handle}
        pending = [handle]
        while pending:
            for use in self._by_output.get(pending.pop(), ()):
                onward = [output for output in _passed_on(use, is_reference) if output not in seen]
                seen.update(onward)
                pending += onward
                yield use

    def can_take_a_value(self, use: Use, is_reference: bool) -> bool:
        """Return whether a use works with the variable's value: it neither writes, nor needs the handle itself.

        For an If, a Case or a While, the caller must look into the functions as well.
        """
        consumer, slot = use
        if _passed_on(use, is_reference) or consumer.op in _INITIALIZED_CHECKS:
            return True
        if not is_reference:
            return consumer.op in families.FUNCTIONAL or (consumer.op in _READING and slot == 0)
        wanted = self.wiring.state.ops.inputs(consumer.op, consumer.attrs)
        dtype = wanted.dtype(slot) if wanted else None
        return dtype is not None and not dtype.is_ref

    def give_value(self, handle: InlinedOutput, weight: Weight) -> list[Use]:
        """Make every use of a handle take the value.

        Return the uses by If, Case and While, whose functions must follow.
        """
        uses = list(self.of(handle, weight.is_reference))
        for use in uses:
            self._retype(use, weight)
        return [use for use in uses if use.consumer.op in families.FUNCTIONAL and not weight.is_reference]

    def _retype(self, use: Use, weight: Weight) -> None:
        """Change one consumer of a handle so that it takes the value."""
        node, slot = use
        wiring = self.wiring
        dtype = proto.AttrValue(type=weight.dtype)
        if node.op in _INITIALIZED_CHECKS:
            self._turn_into_true(node)
        elif weight.is_reference:
            node.op = _WITHOUT_REFERENCE.get(node.op, node.op)
            self._bypass_if_identity(node)
        elif node.op in _READING:
            self._turn_read_into_op(node, dtype)
        elif node.op in families.FUNCTIONAL:
            self._retype_functional(node, slot, weight)
        elif node.op == "IdentityN":
            self._set_listed(node, "T", slot, weight)
            self._set_listed(node, OUTPUT_SHAPES, slot, weight)
        elif node.op in _PASSING:
            wiring.set_attrs(node, {"T": dtype, OUTPUT_SHAPES: None})
            self._bypass_if_identity(node)

    def _turn_into_true(self, node: InlinedNode) -> None:
        """Turn a check of whether the variable is initialized into the constant true."""
        self.wiring.turn_into(node, "Const", constant_attrs(np.array(True)))
        node.controls += [output.node for output in node.inputs]  # so that it stays in its branch or loop
        node.inputs = []

    def _turn_read_into_op(self, node: InlinedNode, dtype: proto.AttrValue) -> None:
        """Turn an op that reads through a handle into the op that does the same with a value."""
        wiring = self.wiring
        shapes = [OUTPUT_SHAPES]
        if node.op == "ReadVariableOp":
            wiring.turn_into(node, "Identity", {"T": dtype}, keep=shapes)
            self._bypass_if_identity(node)
        elif node.op == "VariableShape":
            wiring.turn_into(node, "Shape", {"T": dtype}, keep=["out_type", *shapes])
        elif node.op == "ResourceGatherNd":
            wiring.turn_into(node, "GatherNd", {"Tparams": dtype}, keep=["Tindices", *shapes])
        else:
            axis = np.array(wiring.attr(node, "batch_dims").i, np.int32)
            constant = wiring.new(node.instance, f"{node.row.name}/axis", "Const", constant_attrs(axis))
            if node.instance.is_under_control_flow:
                constant.controls.append(self._add_identity_of_indices(node))
            wiring.add_ahead_of(node, constant)
            node.inputs.append(InlinedOutput(constant, 0))
            types = {"Tparams": dtype, "Taxis": proto.AttrValue(type=DType.INT32)}
            wiring.turn_into(node, "GatherV2", types, keep=["Tindices", "batch_dims", *shapes])
        for use in self._by_output.get(InlinedOutput(node, 0), ()):
            self._bypass_if_identity(use.consumer)

    def _add_identity_of_indices(self, gather: InlinedNode) -> InlinedNode:
        """Add an Identity in the gather's own branch or loop, for its axis to wait for, and return it."""
        dtype = self.wiring.attr(gather, "Tindices")
        name = f"{gather.row.name}/indices"
        identity = self.wiring.new(gather.instance, name, "Identity", {"T": dtype}, gather.inputs[1:2])
        self.wiring.add_ahead_of(gather, identity)
        return identity

    def _bypass_if_identity(self, node: InlinedNode) -> None:
        """Mark a node as pass-through if it is an Identity that marks no branch."""
        if node.op == "Identity" and not node.is_branch_pivot():
            node.is_pass_through = True

    def _retype_functional(self, node: InlinedNode, slot: int, weight: Weight) -> None:
        """Give input `slot` of an If, a Case or a While the weight's type and shape."""
        if node.op in families.WHILE:
            for key in ("T", BRANCH_SHAPES, OUTPUT_SHAPES):
                self._set_listed(node, key, slot, weight)
        else:
            self._set_listed(node, "Tin", slot - 1, weight)
        read_only = self.wiring.attr(node, _READ_ONLY_INPUTS)
        if slot in read_only.list.i:
            read_only.list.i.remove(slot)
            self.wiring.set_attrs(node, {_READ_ONLY_INPUTS: read_only})

    def _set_listed(self, node: InlinedNode, key: str, index: int, weight: Weight) -> None:
        """Put the weight's type or shape into an attribute that lists those, if the node has it."""
        value = self.wiring.attr(node, key)
        if index < len(value.list.type):
            value.list.type[index] = weight.dtype
        elif index < len(value.list.shape):
            value.list.shape[index].CopyFrom(tensor.shape_to_proto(weight.shape))
        else:
            return
        self.wiring.set_attrs(node, {key: value})


def _passed_on(use: Use, is_reference: bool) -> list[InlinedOutput]:
    """Return the outputs through which a consumer passes the handle on."""
    node, slot = use
    op = _WITHOUT_REFERENCE.get(node.op) if is_reference else node.op
    is_call = node.is_pass_through and (node.row.stand_in == StandIn.ARGUMENT or node.op not in _PASSING)
    if is_call or op == "IdentityN" or op in families.WHILE:
        return [InlinedOutput(node, slot)]
    if op in _PASSING and slot == 0:
        return [InlinedOutput(node, 0), InlinedOutput(node, 1)] if op == "Switch" else [InlinedOutput(node, 0)]
    return []
