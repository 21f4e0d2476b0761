"""The two graphs that TensorFlow is given: one that sets the model up as a loader does, and one that is served.

They hold only the nodes that are run, so nothing else of the model can fail or do harm.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gstore.analysis.checks.servable import initializers_of
from gstore.analysis.flat.flatten import stored_part
from gstore.analysis.flat.state import FlatState
from gstore.core import inputs
from gstore.core.errors import Advice, NotFoundError, listed
from gstore.core.inputs import Input
from gstore.core.rows import MAIN
from gstore.tf import assets, saved_model
from gstore.tf.checkpoint import layout
from gstore.tf.ops import families
from gstore.tf.state import State

_GIVE_THE_WEIGHTS = Advice(
    "load a SavedModel's whole folder, or a .meta file that a Saver wrote with checkpoint=",
    "load a SavedModel's whole folder, or a .meta file that a Saver wrote with --checkpoint",
)


class Program(NamedTuple):
    """What is run of a model."""

    setup: FlatState
    served: FlatState
    steps: list[str]  # the nodes of `setup` to run, in order
    shared: list[str]  # the variables, tables and other resources that both graphs have


def part(state: State, tensors: list[Input]) -> FlatState:
    """Return the stored nodes and the functions that some tensors of the main graph need."""
    return FlatState(state, MAIN, None, stored_part(state, MAIN, tensors))


def program(state: State, served: FlatState) -> Program:
    """Return the program that serves a part of a model. Raise if it has variables to which nothing gives values."""
    restore_op = state.meta_graph.saver.restore_op_name if state.checkpoint.is_present else ""
    steps = [inputs.parse(name).src for name in (restore_op, *initializers_of(state)) if name]
    shared = _resources(served)
    setup = part(state, [Input(name, 0) for name in (*steps, *shared)])
    variables = [row.name for row in state.body(MAIN).named(shared) if row.op in families.VARIABLE]
    if variables and not restore_op and not saved_model.sets_own_variables(state):
        problem = f"{label(state)} has no checkpoint and saver to give values to {listed(variables, 3)}"
        raise NotFoundError.of("no_value", problem, advice=_GIVE_THE_WEIGHTS)
    return Program(setup, served, steps, shared)


def _resources(served: FlatState) -> list[str]:
    """Return the stateful nodes without inputs that a part of a model has from the stored main graph."""
    columns = served.body(MAIN).columns()
    is_source = ~columns.with_input(~columns.edges.is_control)
    rows = columns.rows(np.flatnonzero(is_source & columns.ops.where(served.ops.may_have_effect)))
    sources = [row for row in rows if row.op not in families.CALL and row.op not in served.library]
    with_output = [row for row in sources if (outputs := served.ops.outputs(row.op, row.attrs)) and outputs.count]
    return [row.name for row in with_output if served.origin(MAIN, row).body == MAIN]


def fed_paths(state: State, folder: Path) -> dict[Input, Path]:
    """Return what a loader feeds: the paths of the checkpoint and the assets, once those are written to `folder`."""
    paths = {inputs.normalised(each.tensor_info.name): folder / assets.path_of(each) for each in assets.listed(state)}
    if name := state.meta_graph.saver.filename_tensor_name:
        paths[inputs.normalised(name)] = folder / layout.PREFIX
    return paths


def label(state: State) -> str:
    """Return a model's name for messages: GRAPH@REV, or its file."""
    identity = state.identity
    return f"{identity.graph_name}@{identity.revision}" if identity.revision else identity.graph_name
