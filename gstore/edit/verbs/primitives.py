"""The edits that stage a change to one node, with the semantics of TensorFlow's Mutation."""

from typing import Any

from gstore.core import inputs
from gstore.core.attr_sets import with_attrs
from gstore.core.errors import Advice
from gstore.edit.edit_log import LoggedAttr
from gstore.edit.handles import NodeLike
from gstore.edit.staging import Draft
from gstore.edit.verbs.call import Call
from gstore.edit.verbs.declare import primitive
from gstore.edit.verbs.parameters import ATTR, CONTROL, DRAFT, INDEX, NEW_NAME, TENSOR, text

_KEY = text("attribute key", most=None)


def _logged_draft(call: Call, node: NodeLike, **fields: Any) -> Draft:
    draft = call.draft(node)
    call.log_staged(node=call.logged(draft), **fields)
    return draft


@primitive(node=DRAFT)
def remove_node(call: Call, node: NodeLike) -> None:
    _logged_draft(call, node).removed = True


@primitive(node=DRAFT, name=NEW_NAME)
def set_name(call: Call, node: NodeLike, name: str) -> None:
    draft = _logged_draft(call, node, name=name)
    call.editor.staging.rename(call.context.name, draft, name)


@primitive(node=DRAFT, op=text("op"))
def set_op(call: Call, node: NodeLike, op: str) -> None:
    draft = _logged_draft(call, node, op=op)
    draft.row = draft.row._replace(op=op)


@primitive(node=DRAFT, device=text("device"))
def set_device(call: Call, node: NodeLike, device: str) -> None:
    draft = _logged_draft(call, node, device=device)
    draft.row = draft.row._replace(device=device)


@primitive(node=DRAFT, index=INDEX, input=TENSOR)
def set_fanin(call: Call, node: NodeLike, index: int, input: str) -> None:
    read = inputs.normalised(input, call.context.is_function)
    if read.is_control:
        advice = Advice("use add_control()", "use --add-control, or in a script add_control")
        raise call.context.refusal(f"{input!r} is a control input", advice=advice)
    _logged_draft(call, node, index=index, input=input).slots[index] = read


@primitive(node=DRAFT, index=INDEX)
def remove_fanin(call: Call, node: NodeLike, index: int) -> None:
    _logged_draft(call, node, index=index).slots[index] = None


@primitive(node=DRAFT, input=CONTROL)
def add_control(call: Call, node: NodeLike, input: str) -> None:
    _logged_draft(call, node, input=input).controls[input] = True


@primitive(node=DRAFT, input=CONTROL)
def remove_control(call: Call, node: NodeLike, input: str) -> None:
    _logged_draft(call, node, input=input).controls[input] = False


@primitive(node=DRAFT, key=_KEY, value=ATTR)
def set_attr(call: Call, node: NodeLike, key: str, value: Any) -> None:
    draft = call.draft(node)
    _stage_attr(call, draft, key, value)
    if key == "dtype":
        retyped = call.editor.attributes.value_for_new_type(call.context, draft.row)
        if retyped:
            _stage_attr(call, draft, "value", retyped)


def _stage_attr(call: Call, draft: Draft, key: str, value: Any) -> None:
    stored = call.editor.attributes.stored(call.context, draft.row, key, value)
    draft.row = with_attrs(draft.row, {key: stored})
    call.log_staged(node=call.logged(draft), key=key, value=LoggedAttr(stored))


@primitive(node=DRAFT, key=_KEY)
def remove_attr(call: Call, node: NodeLike, key: str) -> None:
    draft = _logged_draft(call, node, key=key)
    draft.row = with_attrs(draft.row, {key: None})


@primitive()
def reset(call: Call) -> None:
    call.editor.reset()


@primitive()
def apply(call: Call) -> None:
    call.editor.apply(explicit=True)
