"""Update: making a graph equal to a file. Nodes and functions that are matched keep their identity and rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from gstore.core.arrays import ABSENT, Ints
from gstore.core.columns import Columns
from gstore.core.delta import BodyDelta, Delta, PartWrites
from gstore.core.errors import Advice, FormatError, MutationError
from gstore.core.in_memory import NO_COLUMNS
from gstore.core.reader import with_order, with_storage_names
from gstore.core.renaming import Renaming
from gstore.core.rows import MAIN
from gstore.edit import side_files
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.edit_log import Edit
from gstore.edit.replacing import is_in_order, replace_nodes
from gstore.edit.result_edits import ResultEdits
from gstore.edit.review.loaders import top_level_faults
from gstore.edit.workspace import Workspace
from gstore.formats.model import Model
from gstore.formats.replacing import parts_replaced_by
from gstore.history.compare.matching import Matching
from gstore.history.edit_runs import DISCARD_EDITS, KEPT_PARTS
from gstore.history.lost_edits import refuse_lost_edits
from gstore.history.lost_files import lost_files
from gstore.history.merge.rules import keep_rules
from gstore.sql.read.revision_reader import RevisionReader
from gstore.tf.parts import KERAS_METADATA, RULES, WARMUP_REQUESTS, Part, PartKind
from gstore.tf.state import State

_KEEP_WHAT_IS_NAMED = Advice("keep it in the file, or load the file as a new graph")


def update(workspace: Workspace, model: Model, discard_edits: bool) -> Edit:
    """Make the graph equal to a model, but keep the parts that the model's format cannot hold.

    Unless `discard_edits` is set, raise ConflictError if that undoes an edit.
    """
    overlay = workspace.overlay
    overlay.blobs.update(model.blobs)
    source = model.state(workspace.state.custom_ops)
    delta = _delta_to(workspace, source, parts_replaced_by(model, overlay))
    try:
        workspace.apply(delta, source)
    except MutationError as error:
        raise MutationError(*(replace(fault, advice=_KEEP_WHAT_IS_NAMED) for fault in error.faults)) from None

    losses = list(lost_files(workspace.head_state, workspace.state, model))
    if losses and not model.may_repair:
        raise FormatError(*(loss.fault for loss in losses))
    model.repairs += [loss._replace(fault=replace(loss.fault, advice=None)) for loss in losses]
    keeps_parts = any(not model.covers_part(key) for key in overlay.parts() if key != RULES.key)
    if not discard_edits:
        refuse_lost_edits(workspace, keeps_parts)

    workspace.warnings += model.file_warnings
    is_whole_export = model.covers_part(Part(PartKind.OBJECT_GRAPH).key)
    reaches_functions = any(changes for body, changes in delta.bodies.items() if body != MAIN)
    if not is_whole_export and not reaches_functions:
        workspace.warnings += top_level_faults(workspace.head_state, workspace.state, ResultEdits.of(delta, overlay))
    if not model.covers_part(KERAS_METADATA.key) and side_files.outdates_keras_metadata(workspace.state, delta):
        side_files.drop_keras_metadata(workspace)
    if not model.covers_part(WARMUP_REQUESTS.key):
        side_files.drop_unfit_requests(workspace)
    edit = model.log_edit("update")
    if discard_edits:
        edit[DISCARD_EDITS] = True
        if keeps_parts:
            edit[KEPT_PARTS] = True
    return edit


def replace_content(workspace: Workspace, source: State) -> None:
    """Make the graph equal to a state whose blobs the store or the workspace has. None of its rules is lifted."""
    keys = {*workspace.overlay.parts(), *source.reader.parts()}
    copied = [key for key in keys if not Part.of(key).is_graph_specific]
    workspace.apply(_delta_to(workspace, source, copied), source)
    keep_rules(workspace)


def _delta_to(workspace: Workspace, source: State, part_keys: Iterable[str]) -> Delta:
    """Return the delta that gives the head the bodies of `source`, and its parts with the given keys."""
    delta = _bodies_replaced(workspace, source)
    for key in part_keys:
        delta.parts.put(key, workspace.overlay.digest(key), source.reader.digest(key))
    return delta


def _bodies_replaced(workspace: Workspace, source: State) -> Delta:
    """Return the delta that gives the head the nodes, edges, node orders and function names of `source`."""
    matching = Matching(workspace.head_state, source)
    paired = matching.bodies
    workspace.former_keys = _former_keys(matching)
    head = workspace.overlay.head
    renaming = Renaming({pair.old_name: name for name, pair in paired.items()})
    storage_names = _new_storage_names(head, renaming)
    delta = Delta(renaming=head.storage_names().inverted().then(storage_names))
    old_names = [MAIN, *head.functions()]
    writes = dict(with_storage_names(storage_names)) if delta.renaming else {}
    for old_name in old_names:
        writes |= with_order(old_name, NO_COLUMNS.ids)

    for name in dict.fromkeys([*map(delta.renaming.new, old_names), *source.library]):
        old_name = delta.renaming.old(name)
        columns = source.body(name).columns()
        is_paired = name in paired and paired[name].old_name == old_name
        counterparts = paired[name].counterparts if is_paired else np.full(len(columns), ABSENT, np.int32)
        placed = _replace_body(workspace, old_name, delta.bodies[name], columns, counterparts)
        writes |= _order_writes(name, placed, head.order(old_name))
    DeltaBuilder(workspace, MAIN, delta).write(writes)
    return delta


def _former_keys(matching: Matching) -> dict[str, str]:
    """Return the checkpoint key that each variable had before, by its new keys. They shift when a layer is inserted."""
    if not (matching.old.checkpoint.is_present and matching.new.checkpoint.is_present):
        return {}
    return {key: old.key for old, new in matching.variables_as_read if old and old.key and new for key in new.keys}


def _new_storage_names(head: RevisionReader, renaming: Renaming) -> Renaming:
    """Return the map from storage names to function names after a renaming.

    Only the bodies that have rows are listed, so the part does not grow with each update.
    """
    return Renaming({head.storage_names().old(name): renaming.new(name) for name in head.body_ids})


def _replace_body(
    workspace: Workspace, old_name: str, changes: BodyDelta, columns: Columns, counterparts: Ints
) -> Columns:
    """Add to `changes` what turns one of the head's bodies into `columns`, and return those with their stored ids."""
    old = workspace.overlay.head.body(old_name).columns()
    return replace_nodes(changes, old, columns, counterparts, partial(workspace.new_id, old_name))


def _order_writes(body: str, placed: Columns, stored: Ints | None) -> PartWrites:
    """Return the part writes for a body's node order. The stored order is kept for as long as it is right."""
    if len(placed) and is_in_order(placed, stored):
        return with_order(body, NO_COLUMNS.ids if stored is None else stored)
    return with_order(body, placed.ids)
