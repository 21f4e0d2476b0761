"""The edits that stage a change to one node, with the semantics of TensorFlow's Mutation."""

from typing import Any

from gstore.core import inputs
from gstore.core.attr_sets import with_attrs
from gstore.core.errors import Advice
from gstore.edit.edit_log import logged_attr
from gstore.edit.handles import NodeLike
from gstore.edit.staging import Draft
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import primitive
from gstore.edit.verbs.parameters import ATTR, CONTROL, DRAFT, INDEX, NEW_NAME, OP, TENSOR, text

_KEY = text("attribute key", most=None)


def _draft_and_log(call: Call, node: NodeLike, **fields: Any) -> Draft:
    """Log a staged edit of a node with these fields, and return the node's draft for the caller to change."""
    draft = call.draft(node)
    call.log_staged({"node": call.logged(draft), **fields})
    return draft


@primitive(node=DRAFT)
def remove_node(call: Call, node: NodeLike) -> None:
    """Stage the removal of a node."""
    _draft_and_log(call, node).removed = True


@primitive(node=DRAFT, name=NEW_NAME)
def set_name(call: Call, node: NodeLike, name: str) -> None:
    """Stage a new name for a node. Its consumers keep reading the old name."""
    draft = _draft_and_log(call, node, name=name)
    call.editor.staging.rename(draft, name)


@primitive(node=DRAFT, op=OP)
def set_op(call: Call, node: NodeLike, op: str) -> None:
    """Stage a new op for a node."""
    draft = _draft_and_log(call, node, op=op)
    draft.row = draft.row._replace(op=op)


@primitive(node=DRAFT, device=text("device"))
def set_device(call: Call, node: NodeLike, device: str) -> None:
    """Stage a new device for a node."""
    draft = _draft_and_log(call, node, device=device)
    draft.row = draft.row.on(device)


@primitive(node=DRAFT, index=INDEX, input=TENSOR)
def set_fanin(call: Call, node: NodeLike, index: int, input: str) -> None:
    """Stage a regular input in one slot of a node."""
    read = inputs.normalised(input, call.context.is_function)
    if read.is_control:
        advice = Advice("use add_control()", "use --add-control, or in a script add_control")
        raise call.context.refusal(f"{input!r} is a control input", advice=advice)
    _draft_and_log(call, node, index=index, input=input).slots[index] = read


@primitive(node=DRAFT, index=INDEX)
def remove_fanin(call: Call, node: NodeLike, index: int) -> None:
    """Stage the removal of one regular input. Later inputs do not shift down."""
    _draft_and_log(call, node, index=index).slots[index] = None


@primitive(node=DRAFT, input=CONTROL)
def add_control(call: Call, node: NodeLike, input: str) -> None:
    """Stage a new control input."""
    _draft_and_log(call, node, input=input).controls[input] = True


@primitive(node=DRAFT, input=CONTROL)
def remove_control(call: Call, node: NodeLike, input: str) -> None:
    """Stage the removal of a control input."""
    _draft_and_log(call, node, input=input).controls[input] = False


@primitive(node=DRAFT, key=_KEY, value=ATTR)
def set_attr(call: Call, node: NodeLike, key: str, value: Any) -> None:
    """Stage a value for an attribute. A Const's new `dtype` may also restore a value that the old type narrowed."""
    draft = call.draft(node)
    _stage_attr(call, draft, key, value)
    if key == "dtype":
        retyped = call.editor.attributes.value_for_new_type(call.context, draft.row)
        if retyped:
            _stage_attr(call, draft, "value", retyped)


def _stage_attr(call: Call, draft: Draft, key: str, value: Any) -> None:
    """Set an attribute in a draft, and log its stored value."""
    stored = call.editor.attributes.stored(call.context, draft.row, key, value)
    draft.row = with_attrs(draft.row, {key: stored})
    call.log_staged({"node": call.logged(draft), "key": key, "value": logged_attr(stored)})


@primitive(node=DRAFT, key=_KEY)
def remove_attr(call: Call, node: NodeLike, key: str) -> None:
    """Stage the removal of an attribute."""
    draft = _draft_and_log(call, node, key=key)
    draft.row = with_attrs(draft.row, {key: None})


@primitive()
def reset(call: Call) -> None:
    """Discard all that is staged."""
    call.editor.reset()


@primitive()
def apply(call: Call) -> None:
    """Validate and apply all that is staged."""
    call.editor.apply(explicit=True)
