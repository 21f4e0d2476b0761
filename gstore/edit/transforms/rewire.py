"""Making the consumers of one tensor read another."""

from gstore.analysis import reach
from gstore.core.errors import Advice
from gstore.core.rows import Edge
from gstore.edit.context import BodyOutput, EditContext
from gstore.edit.transforms.fed_outputs import separating_fed_outputs
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import TENSOR
from gstore.tf.ops import families
from gstore.tf.ops.arguments import accepts
from gstore.tf.references import NameOccurrence


@verb(old=TENSOR, new=TENSOR)
def rewire(context: EditContext, old: str, new: str) -> None:
    """Make the consumers of the tensor `old`, and the parts that fetch it, read the tensor `new`."""
    before = context.output(old)
    after = context.output(new)
    if before.dtype and not accepts(before.dtype.base, after.dtype):
        problem = f"{old!r} is {before.dtype} and {new!r} is {after.dtype}"
        raise context.refusal(problem, before.row.name, after.row.name, advice=Advice("put a Cast between them"))

    computing_new = _nodes_computing(context, after, before)
    fanouts = context.body.fanouts([before.row.name], control=False)
    edges = [edge for edge, consumer in fanouts if consumer not in computing_new and _reads(context, edge, before)]

    def redirected(occurrence: NameOccurrence) -> str:
        """Return the occurrence's text, changed to the new tensor if it fetches the old one."""
        is_old_tensor = occurrence.name == before.row.name and context.port_named_by(occurrence) == before.port
        return f"{after.row.name}:{after.port}" if is_old_tensor and occurrence.is_fetched else occurrence.text

    builder = context.new_delta()
    builder.redirect(dict.fromkeys(edges, after.input))
    builder.rewrite_occurrences([before.row.name], redirected)
    with separating_fed_outputs(context):
        builder.apply()


def _reads(context: EditContext, edge: Edge, output: BodyOutput) -> bool:
    """Return whether an edge from the output's node reads that very output."""
    if output.port is None:
        return edge.input == output.input
    return context.ports.port(output.row, edge.input) == output.port


def _nodes_computing(context: EditContext, new: BodyOutput, old: BodyOutput) -> set[str]:
    """Return the nodes that compute the new tensor. They keep reading the old one, or there would be a cycle."""
    stop = reach.Stop(names={old.row.name}, ops=families.NEXT_ITERATION)
    return {new.row.name, *reach.walk(context.body, [new.row.name], upstream=True, control=True, stop=stop)}
