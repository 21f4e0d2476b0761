"""Telling which fields a freeze only copied: from a variable, or from a node of a function that it inlined."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gstore.analysis.flat.state import flattened
from gstore.core import attr_sets, tensor
from gstore.core.errors import FormatError, InvalidGraphError, NotFoundError, is_store_failure
from gstore.core.fields import NAME, FieldKind, NodeField, fields_of
from gstore.core.rows import MAIN, NodeRow
from gstore.core.values import Revision
from gstore.tf.checkpoint.errors import suppress_unreadable
from gstore.tf.ops import families
from gstore.tf.state import State, StoredNode
from gstore.tf.variables.discovery import Claim, ModelVariable

VALUE = NodeField(FieldKind.ATTR, "value")


class InlinedField(NamedTuple):
    """A field of a frozen node, and the node of a function that had it before."""

    node: int
    field: NodeField
    origin: StoredNode


def frozen_variables(before: State, after: State, freeze: Revision, rows: list[NodeRow]) -> dict[int, ModelVariable]:
    """Return, by id, the variable of `before` whose value each of some nodes of `after` holds as a constant.

    A frozen variable keeps its handle's id, unless a signature's key took the name and the constant became NAME_1.
    The values are compared only in that case, or if the revision has other edits that may have set them.
    """
    has_only_frozen = len(freeze.edits) == 1
    keys = {key for signature in after.signatures.values() for key in (*signature.inputs, *signature.outputs)}
    constants = [row for row in rows if row.op == "Const"]
    main = before.body(MAIN)
    by_id = {row.id: row for row in main.numbered([row.id for row in constants])}
    by_name = {row.name: row for row in main.named([row.name.removesuffix("_1") for row in constants])}
    found = {}
    for row in constants:
        handle = by_id.get(row.id) or by_name.get(row.name.removesuffix("_1"))
        variable = before.variables.of_handle(handle.name) if handle and handle.op in families.VARIABLE else None
        if handle is None or variable is None:
            continue
        is_as_frozen = has_only_frozen and handle.id == row.id and row.name not in keys
        if is_as_frozen or _holds_value(after, row, before, variable, handle.name):
            found[row.id] = variable
    return found


def _holds_value(after: State, constant: NodeRow, before: State, variable: ModelVariable, handle: str) -> bool:
    """Return whether a constant has what a variable's handle was restored to, which may be one slice."""
    claim = next((claim for claim in variable.claims if claim.node == handle), None)
    key = claim.key if claim else variable.key
    stored = attr_sets.values_of(constant.attrs).get("value")
    if stored is None or key is None or key not in before.checkpoint:
        return False
    with suppress_unreadable():
        held = tensor.to_array(attr_sets.read(stored, after.reader.blob).tensor)
        return _is_as_saved(held, before.checkpoint.read(key), claim)
    return False


def _is_as_saved(held: NDArray[Any], saved: NDArray[Any], claim: Claim | None) -> bool:
    """Return whether an array equals a saved tensor, or the slice of it that a handle claims."""
    if claim and claim.offsets and saved.ndim == held.ndim:
        saved = saved[tuple(slice(start, start + size) for start, size in zip(claim.offsets, held.shape, strict=False))]
    are_comparable = (saved.shape, saved.dtype) == (held.shape, held.dtype)
    return are_comparable and not tensor.count_differences(np.asarray(saved), held)


def inlined_fields(before: State, freeze: Revision, rows: list[NodeRow]) -> Iterator[InlinedField]:
    """Yield the ops, devices and attributes that some frozen nodes have unchanged from the functions of `before`.

    A freeze names its nodes as the flat view of its signature does.
    """
    if not rows or not before.library:
        return
    signature = next(edit.get("signature") for edit in freeze.edits if edit["do"] == "freeze")
    try:
        flat = flattened(before, MAIN, signature)
    except (NotFoundError, InvalidGraphError, FormatError) as error:
        if is_store_failure(error):
            raise
        return  # an edit before the freeze made it possible
    frozen = {row.name: row for row in rows}
    for flat_row in flat.body(MAIN).named(list(frozen)):
        origin = flat.origin(MAIN, flat_row)
        if origin.body != MAIN:
            row = frozen[flat_row.name]
            earlier = fields_of(origin.row)
            for field, value in fields_of(row).items():
                if field != NAME and earlier.get(field) == value:
                    yield InlinedField(row.id, field, origin)
