"""Deciding which variables and tables are cut off, and releasing them from the saver and the object graph."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from gstore import proto
from gstore.core import attr_sets, tensor, wire
from gstore.core.arrays import Mask, pick
from gstore.core.columns import Columns
from gstore.core.errors import Advice, listed
from gstore.core.rows import NodeRow
from gstore.core.values import DType
from gstore.edit.advice import FREEZE_FIRST
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder
from gstore.edit.transforms.dropping import files, objects
from gstore.edit.transforms.dropping.saver import trim_savers
from gstore.edit.transforms.needs import Needs, holds_state, idle_controls_of_calls
from gstore.tf import assets
from gstore.tf.checkpoint.tensors import OBJECT_GRAPH_KEY
from gstore.tf.state import State
from gstore.tf.variables.objects import bound_objects

_NAME_IT_OR_FREEZE = Advice(
    "name it among the nodes to keep, or freeze the model first",
    "name it among the nodes to keep, or run `gstore freeze` first",
)


def has_saved_state(state: State) -> bool:
    """Return whether the model has a saver, an object graph, a checkpoint or assets. This reads no node."""
    has_saver = bool(state.meta_graph.saver.restore_op_name)
    return has_saver or state.meta_graph.has_object_graph or state.checkpoint.is_present or bool(assets.listed(state))


class Dropping:
    """The removal of the saved state that an extract or a prune cuts off.

    Make one before the main graph is cut down. Then call `release`, remove the unneeded nodes, and call `finish`.
    `lost_methods` names the functions that the loaded model no longer has afterwards.
    """

    def __init__(self, context: EditContext) -> None:
        self._context = context
        state = context.state
        columns = context.body.columns()
        self._state_nodes = _names(columns, holds_state(state, columns))
        self._variables = list(state.variables.values())
        self._assets = files.assets_in_use(state, columns)
        self._objects = state.meta_graph.object_graph
        self._nodes_of_objects = objects.nodes_of_objects(state) if state.meta_graph.has_object_graph else {}
        self._served = objects.functions_run(state, self._objects, objects.needed_objects(self._objects))
        self._cut_off: set[str] = set()
        self.lost_methods: list[str] = []

    def release(self, endpoints: Collection[str], placeholders: Collection[str], for_pruning: bool) -> list[str]:
        """Take what `endpoints` do not need out of the savers and the object graph. Return the nodes to keep."""
        context = self._context
        columns = context.body.columns()
        followed = ~idle_controls_of_calls(context.state, columns)
        needs = Needs(context.state, context.name, columns, followed, for_pruning)
        roots = [*endpoints, *placeholders]
        used = needs.without_saver(columns.positions(roots).values())
        needed_objects = self._needed_objects(_names(columns, used))
        handles = [name for number in needed_objects for name in self._nodes_of_objects.get(number, ())]
        roots += columns.positions(handles)
        positions = columns.positions(roots).values()
        used = needs.without_saver(positions)

        staying = _names(columns, used & holds_state(context.state, columns))
        self._cut_off = self._state_nodes - staying
        self._check_whole_variables(staying)
        self._check_computed_with(_names(columns, needs.computed_with(positions)), staying)
        of_savers = needs.of_savers() & ~used
        if self._cut_off:
            trim_savers(context, columns, of_savers, self._cut_off | set(placeholders))
        if context.state.meta_graph.has_object_graph:
            constants_of_saver = columns.rows(np.flatnonzero(of_savers & columns.is_op({"Const"})))
            self._drop_objects(needed_objects, constants_of_saver)
        return roots

    def finish(self) -> None:
        """Drop the checkpoint's tensors and the asset files that belonged to the removed nodes."""
        context = self._context
        columns = context.body.columns()
        left = sorted(self._cut_off & _names(columns, holds_state(context.state, columns)))
        if left:
            problem = f"{listed(left, 3)} cannot be dropped, because the saver would still need it"
            raise context.refusal(problem, *left, advice=FREEZE_FIRST)
        has_other_meta_graphs = context.state.meta_graph.other_meta_graphs > 0
        lost_assets = files.drop_asset_files(context, self._assets)
        if has_other_meta_graphs and not self._cut_off and not lost_assets:
            return
        files.drop_unread_tensors(context)
        if self._cut_off:
            files.check_checkpoint(context)
            self._check_tensors_gone()
        if has_other_meta_graphs:
            builder = context.new_delta()
            context.drop_other_meta_graphs(builder, "needed what was cut off")
            builder.apply()

    def _needed_objects(self, used: set[str]) -> set[int]:
        """Return the objects that either loader needs, given the `used` nodes, with each duplicate of a variable.

        An asset that no function ever read stays.
        """
        graph = self._context.state.meta_graph.object_graph
        bound = bound_objects(self._objects)
        attached = [number for number, each in enumerate(graph.nodes) if each.HasField("asset") and number not in bound]
        needed = objects.needed_objects(graph, attached)
        used = used.union(*(self._nodes_of_objects.get(number, ()) for number in needed))
        return needed | {number for number, nodes in self._nodes_of_objects.items() if not used.isdisjoint(nodes)}

    def _check_whole_variables(self, staying: set[str]) -> None:
        """Refuse to drop only some slices of a partitioned variable. The checkpoint holds it as one tensor."""
        for variable in self._variables:
            slices = {claim.node for claim in variable.claims if claim.offsets}
            lost = sorted(slices - staying)
            if lost and slices & staying and variable.key in self._context.state.checkpoint:
                problem = f"{listed(lost, 3)} is cut off, and cannot be dropped from the variable {variable.name!r}"
                raise self._context.refusal(problem, *lost, advice=_NAME_IT_OR_FREEZE)

    def _check_computed_with(self, computed_with: set[str], staying: set[str]) -> None:
        """Refuse to keep saved weights that no result depends on, such as those behind a moving average."""
        for variable in self._variables:
            is_idle = not staying.isdisjoint(variable.nodes) and computed_with.isdisjoint(variable.nodes)
            if is_idle and variable.key in self._context.state.checkpoint:
                problem = (
                    f"the weights of {variable.nodes[0]!r} are cut off, but would stay,"
                    " because another variable's initial value or a control input needs the node"
                )
                raise self._context.refusal(problem, *variable.nodes, advice=_NAME_IT_OR_FREEZE)

    def _check_tensors_gone(self) -> None:
        """Refuse if the checkpoint still holds the weights of a variable that was cut off."""
        for variable in self._variables:
            is_cut_off = bool(variable.nodes) and self._cut_off.issuperset(variable.nodes)
            if is_cut_off and any(key in self._context.state.checkpoint for key in variable.keys):
                problem = f"the weights of {variable.name!r} are cut off, but a node that stays restores them"
                raise self._context.refusal(problem, advice=FREEZE_FIRST)

    def _drop_objects(self, needed: set[int], constants_of_saver: list[NodeRow]) -> None:
        """Drop the unneeded objects from the object graph, from the checkpoint's record of it, and from the saver's."""
        context = self._context
        state = context.state
        still_served = objects.functions_run(state, state.meta_graph.object_graph, needed)
        unserved = set(state.library) - still_served
        cut_off = {name for name in unserved if name in self._served or objects.may_hold_weights(state, name)}
        dropped = objects.Dropped(context, needed, cut_off)
        if not dropped:
            return
        self.lost_methods = dropped.methods_of_model()
        trimmed = dropped.trimmed_model()
        builder = context.new_delta()
        _drop_asset_records(state, builder, trimmed)
        builder.write(state.meta_graph.with_object_graph(trimmed))
        builder.write(state.meta_graph.without_keras_metadata())
        builder.write(state.meta_graph.without_aliases(dropped.functions))

        saved = state.checkpoint.object_graph()
        if saved.nodes:
            files.check_checkpoint(context)
            builder.write(state.checkpoint.with_value(OBJECT_GRAPH_KEY, _as_scalar(dropped.trimmed_checkpoint(saved))))
        for row in constants_of_saver:  # the saver has a copy, which it writes into new checkpoints
            recorded = _objects_in(state, row)
            if recorded.nodes:
                value = _as_scalar(dropped.trimmed_checkpoint(recorded))
                builder.set_attrs([row], {"value": tensor.as_attr(value)})
        builder.apply()


def _names(columns: Columns, mask: Mask) -> set[str]:
    """Return the names of the nodes that a mask marks."""
    return set(pick(columns.names, np.flatnonzero(mask)))


def _drop_asset_records(state: State, builder: DeltaBuilder, graph: proto.SavedObjectGraph) -> None:
    """List only the assets that have an object, and renumber the objects' references to them."""
    records = assets.listed(state)
    references = [each.asset for each in graph.nodes if each.HasField("asset")]
    staying = sorted({each.asset_file_def_index for each in references}.intersection(range(len(records))))
    if len(staying) == len(records):
        return
    new_indexes = {old: new for new, old in enumerate(staying)}
    for each in references:
        each.asset_file_def_index = new_indexes.get(each.asset_file_def_index, each.asset_file_def_index)
    builder.write(assets.with_list([records[index] for index in staying]))


def _as_scalar(saved: proto.TrackableObjectGraph) -> NDArray[np.object_]:
    """Return a record of objects as the scalar string tensor in which a checkpoint stores it."""
    return np.array(wire.canonical(saved), object)


def _objects_in(state: State, constant: NodeRow) -> proto.TrackableObjectGraph:
    """Return the record of objects that a constant holds, or an empty record if it holds something else."""
    value = attr_sets.const_tensor(constant, state.reader.blob)
    if value.dtype != DType.STRING or len(value.string_val) != 1:
        return proto.TrackableObjectGraph()
    try:
        return proto.TrackableObjectGraph.FromString(value.string_val[0])
    except wire.PARSE_ERRORS:
        return proto.TrackableObjectGraph()
