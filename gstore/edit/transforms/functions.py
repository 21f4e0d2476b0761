"""Reading, writing and dropping whole functions, for the edits that change more of one than its nodes."""

from collections.abc import Callable, Collection, Iterable

from gstore import proto
from gstore.analysis.flat import naming
from gstore.analysis.flat.inlined import InlinedNode, InlinedOutput
from gstore.analysis.flat.pass_through import PassThroughs, reached
from gstore.analysis.flat.wiring import Wiring
from gstore.core import attr_sets, inputs
from gstore.core.errors import MutationError
from gstore.core.in_memory import NO_COLUMNS
from gstore.core.rows import MAIN, StandIn
from gstore.edit.context import EditContext
from gstore.edit.delta_builder import DeltaBuilder
from gstore.formats import functions
from gstore.formats.assemble import Contents
from gstore.tf.annotations import INPUT_SHAPES
from gstore.tf.effects import Effects
from gstore.tf.library import RESULT_PREFIX
from gstore.tf.state import State


def function_def(state: State, name: str) -> proto.FunctionDef:
    """Return a copy of a function, to change and give to `write_functions`."""
    with_floats_as_bits = Contents.of(state.reader).function_def(name)
    return proto.FunctionDef.FromString(with_floats_as_bits.SerializeToString())


def write_functions(state: State, builder: DeltaBuilder, definitions: Iterable[proto.FunctionDef]) -> None:
    """Add functions, or replace those of the same names. Give all the functions of one delta in one call."""
    names = []
    for definition in definitions:
        split = functions.split(definition.SerializeToString())
        columns, repairs = functions.to_body(split, builder.blobs)
        if repairs:
            raise MutationError(*(repair.fault for repair in repairs))
        builder.within(split.name).replace_body(columns)
        builder.write(state.library.with_header(split.header))
        names.append(split.name)
    if any(name not in state.library for name in names):
        builder.write(state.library.with_listed(names))


def write_body(
    function: proto.FunctionDef, wiring: Wiring, name_all: Callable[[list[InlinedNode]], dict[InlinedNode, str]]
) -> None:
    """Fill a function's header with the nodes and results of an expanded body.

    Each effect becomes a control result, so no NoOp has to gather them.
    """
    all_nodes = wiring.all_nodes()
    for inlined in all_nodes:
        inlined.is_pass_through |= inlined.op == "NoOp" and not inlined.row.stand_in
    pass_through = PassThroughs(all_nodes, Effects(wiring.state))
    real = [inlined for inlined in all_nodes if not inlined.is_pass_through]
    for inlined in real:
        pass_through.bypass(inlined)
    results = {each.name: wiring.root.nodes[RESULT_PREFIX + each.name] for each in function.signature.output_arg}
    needed = reached([*results.values(), *pass_through.effects], InlinedNode.sources)
    kept = [inlined for inlined in real if inlined in needed or inlined.row.stand_in == StandIn.ARGUMENT]
    names = name_all(kept)

    def spelled(output: InlinedOutput) -> str:
        """Return the text by which the function's nodes read an output."""
        row = naming.to_row(0, output.node, names)
        read = wiring.state.ports(wiring.root.function).reading(row, output.port)
        return inputs.spell(*read, in_function=True)

    for inlined in kept:
        row = naming.to_row(0, inlined, names)
        if not row.stand_in:
            node = function.node_def.add(name=row.name, op=row.op, device=row.device)
            node.MergeFromString(attr_sets.to_wire(row.attrs, wiring.blob))
            node.input.extend(map(spelled, inlined.inputs))
            node.input.extend(inputs.spell(names[each], inputs.CONTROL, in_function=True) for each in inlined.controls)
    function.ret.update({name: spelled(result.inputs[0]) for name, result in results.items()})
    function.signature.control_output[:] = [names[inlined] for inlined in pass_through.effects]
    function.control_ret.update({name: name for name in function.signature.control_output})


def remove_arguments(function: proto.FunctionDef, indexes: Collection[int]) -> None:
    """Remove arguments that the function's nodes do not read, and renumber all that it records by argument index."""
    staying = [index for index in range(len(function.signature.input_arg)) if index not in indexes]
    renumbered = proto.FunctionDef()
    for new, old in enumerate(staying):
        renumbered.signature.input_arg.append(function.signature.input_arg[old])
        if old in function.arg_attr:
            renumbered.arg_attr[new].CopyFrom(function.arg_attr[old])
        if old in function.resource_arg_unique_id:
            renumbered.resource_arg_unique_id[new] = function.resource_arg_unique_id[old]
    if INPUT_SHAPES in function.attr:
        shapes = [shape for index, shape in enumerate(function.attr[INPUT_SHAPES].list.shape) if index not in indexes]
        function.attr[INPUT_SHAPES].CopyFrom(proto.AttrValue(list={"shape": shapes}))
    function.ClearField("arg_attr")
    function.ClearField("resource_arg_unique_id")
    function.signature.ClearField("input_arg")
    function.MergeFrom(renumbered)


def live_functions(state: State) -> set[str]:
    """Return the functions that the main graph or a loader can reach."""
    library = state.library
    return library.reached_from(library.named_by_nodes(state.body(MAIN).columns()) | library.named_by_parts())


def drop_dead_functions(context: EditContext) -> list[str]:
    """Drop the functions that neither the main graph nor a loader can reach, and return their names."""
    library = context.state.library
    if not library:
        return []
    return drop_functions(context, set(library) - live_functions(context.state))


def drop_functions(context: EditContext, names: set[str]) -> list[str]:
    """Drop the named functions, except those that a remaining function calls. Return the dropped names."""
    library = context.state.library
    dead = sorted(names.intersection(library) - library.reached_from(set(library) - names))
    if not dead:
        return []
    builder = context.new_delta()
    builder.write(library.without_listed(dead))
    for name in dead:
        builder.within(name).replace_body(NO_COLUMNS)
        builder.write(library.without_header(name))
    builder.apply()
    return dead
