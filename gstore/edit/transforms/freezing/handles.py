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
from gstore.tf.annotations import BRANCH_SHAPES, OUTPUT_SHAPES
from gstore.tf.ops import families

_READING = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"})
_ASKING = frozenset({"VarIsInitializedOp", "IsVariableInitialized"})
_WITHOUT_REFERENCE = {"RefIdentity": "Identity", "RefEnter": "Enter", "RefSwitch": "Switch"}
_PASSING = frozenset({"Identity", "IdentityN", "Enter", "Switch"})
_READ_ONLY_INPUTS = "_read_only_resource_inputs"


class Weight(NamedTuple):
    """What takes the place of a handle. A reference variable's consumers mostly take its value already."""

    dtype: DType
    shape: Shape
    is_reference: bool = False


class Uses:
    """The uses of tensors in one expanded body."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self._by_output = wiring.uses()

    def of(self, handle: InlinedOutput, is_reference: bool) -> Iterator[Use]:
        """Each use of a handle, those that pass it on too."""
        seen = {handle}
        pending = [handle]
        while pending:
            for use in self._by_output.get(pending.pop(), ()):
                onward = [output for output in _passed_on(use, is_reference) if output not in seen]
                seen.update(onward)
                pending += onward
                yield use

    def can_take_a_value(self, use: Use, is_reference: bool) -> bool:
        """False for a write, and for any other use of the handle itself. Functions must be looked into as well."""
        consumer, slot = use
        if _passed_on(use, is_reference) or consumer.op in _ASKING:
            return True
        if not is_reference:
            return consumer.op in families.FUNCTIONAL or (consumer.op in _READING and slot == 0)
        wanted = self.wiring.state.ops.inputs(consumer.op, consumer.attrs)
        dtype = wanted.dtype(slot) if wanted else None
        return dtype is not None and not dtype.is_ref

    def give_value(self, handle: InlinedOutput, weight: Weight) -> list[Use]:
        """Make every use take the value. Returns those by If, Case and While, whose functions must follow."""
        uses = list(self.of(handle, weight.is_reference))
        for use in uses:
            self._retype(use, weight)
        return [use for use in uses if use.consumer.op in families.FUNCTIONAL and not weight.is_reference]

    def _retype(self, use: Use, weight: Weight) -> None:
        copy, slot = use
        wiring = self.wiring
        dtype = proto.AttrValue(type=weight.dtype)
        if copy.op in _ASKING:
            self._turn_into_true(copy)
        elif weight.is_reference:
            copy.op = _WITHOUT_REFERENCE.get(copy.op, copy.op)
            self._drop_if_only_a_read(copy)
        elif copy.op in _READING:
            self._turn_read_into_op(copy, dtype)
        elif copy.op in families.FUNCTIONAL:
            self._retype_functional(copy, slot, weight)
        elif copy.op == "IdentityN":
            self._set_listed(copy, "T", slot, weight)
            self._set_listed(copy, OUTPUT_SHAPES, slot, weight)
        elif copy.op in _PASSING:
            wiring.set_attrs(copy, {"T": dtype, OUTPUT_SHAPES: None})
            self._drop_if_only_a_read(copy)

    def _turn_into_true(self, copy: InlinedNode) -> None:
        self.wiring.turn_into(copy, "Const", constant_attrs(np.array(True)))
        copy.controls += [output.node for output in copy.inputs]  # which keeps it in its branch or loop
        copy.inputs = []

    def _turn_read_into_op(self, copy: InlinedNode, dtype: proto.AttrValue) -> None:
        wiring = self.wiring
        shapes = [OUTPUT_SHAPES]
        if copy.op == "ReadVariableOp":
            wiring.turn_into(copy, "Identity", {"T": dtype}, keep=shapes)
            self._drop_if_only_a_read(copy)
        elif copy.op == "VariableShape":
            wiring.turn_into(copy, "Shape", {"T": dtype}, keep=["out_type", *shapes])
        elif copy.op == "ResourceGatherNd":
            wiring.turn_into(copy, "GatherNd", {"Tparams": dtype}, keep=["Tindices", *shapes])
        else:
            axis = np.array(wiring.attr(copy, "batch_dims").i, np.int32)
            constant = wiring.new(copy.instance, f"{copy.row.name}/axis", "Const", constant_attrs(axis))
            if copy.instance.is_under_control_flow:
                constant.controls.append(self._anchor(copy))
            wiring.add_ahead_of(copy, constant)
            copy.inputs.append(InlinedOutput(constant, 0))
            types = {"Tparams": dtype, "Taxis": proto.AttrValue(type=DType.INT32)}
            wiring.turn_into(copy, "GatherV2", types, keep=["Tindices", "batch_dims", *shapes])
        for use in self._by_output.get(InlinedOutput(copy, 0), ()):
            self._drop_if_only_a_read(use.consumer)

    def _anchor(self, gather: InlinedNode) -> InlinedNode:
        """A node in the gather's own branch or loop, for its axis to wait for."""
        dtype = self.wiring.attr(gather, "Tindices")
        anchor = self.wiring.new(
            gather.instance, f"{gather.row.name}/indices", "Identity", {"T": dtype}, gather.inputs[1:2]
        )
        self.wiring.add_ahead_of(gather, anchor)
        return anchor

    def _drop_if_only_a_read(self, copy: InlinedNode) -> None:
        if copy.op == "Identity" and not copy.marks_a_branch():
            copy.is_pass_through = True

    def _retype_functional(self, copy: InlinedNode, slot: int, weight: Weight) -> None:
        if copy.op in families.WHILE:
            for key in ("T", BRANCH_SHAPES, OUTPUT_SHAPES):
                self._set_listed(copy, key, slot, weight)
        else:
            self._set_listed(copy, "Tin", slot - 1, weight)
        read_only = self.wiring.attr(copy, _READ_ONLY_INPUTS)
        if slot in read_only.list.i:
            read_only.list.i.remove(slot)
            self.wiring.set_attrs(copy, {_READ_ONLY_INPUTS: read_only})

    def _set_listed(self, copy: InlinedNode, key: str, index: int, weight: Weight) -> None:
        """Put the weight's type or shape into an attribute that lists those, if the node has it."""
        value = self.wiring.attr(copy, key)
        if index < len(value.list.type):
            value.list.type[index] = weight.dtype
        elif index < len(value.list.shape):
            value.list.shape[index].CopyFrom(tensor.shape_to_proto(weight.shape))
        else:
            return
        self.wiring.set_attrs(copy, {key: value})


def _passed_on(use: Use, is_reference: bool) -> list[InlinedOutput]:
    """The outputs through which a node hands the handle on."""
    copy, slot = use
    op = _WITHOUT_REFERENCE.get(copy.op) if is_reference else copy.op
    is_call = copy.is_pass_through and (copy.row.stand_in == StandIn.ARGUMENT or copy.op not in _PASSING)
    if is_call or op == "IdentityN" or op in families.WHILE:
        return [InlinedOutput(copy, slot)]
    if op in _PASSING and slot == 0:
        return [InlinedOutput(copy, 0), InlinedOutput(copy, 1)] if op == "Switch" else [InlinedOutput(copy, 0)]
    return []


def constant_attrs(array: np.ndarray, dtype: DType | None = None) -> dict[str, proto.AttrValue]:
    value = tensor.as_attr(array, dtype)
    return {"dtype": proto.AttrValue(type=value.tensor.dtype), "value": value}
