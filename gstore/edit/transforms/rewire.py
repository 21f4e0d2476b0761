"""Making the consumers of one tensor read another."""

from gstore.analysis import reach
from gstore.core.errors import Advice
from gstore.core.rows import Edge
from gstore.edit.context import Output, Site
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import TENSOR
from gstore.tf.ops import families
from gstore.tf.ops.arguments import accepts
from gstore.tf.references import Mention


@verb(old=TENSOR, new=TENSOR)
def rewire(site: Site, old: str, new: str) -> None:
    before = site.output(old)
    after = site.output(new)
    if before.dtype and not accepts(before.dtype.base, after.dtype):
        problem = f"{old!r} is {before.dtype} and {new!r} is {after.dtype}"
        raise site.refusal(problem, before.row.name, after.row.name, advice=Advice("put a Cast between them"))

    spared = _computing(site, after, before)
    fanouts = site.body.fanouts([before.row.name], control=False)
    edges = [edge for edge, consumer in fanouts if consumer not in spared and _reads(site, edge, before)]

    def redirected(mention: Mention) -> str:
        is_old_tensor = mention.name == before.row.name and site.mentioned_port(mention) == before.port
        return f"{after.row.name}:{after.port}" if is_old_tensor and mention.is_fetched else mention.text

    step = site.step()
    step.redirect(dict.fromkeys(edges, after.input))
    step.rewrite_mentions([before.row.name], redirected)
    step.apply()


def _reads(site: Site, edge: Edge, output: Output) -> bool:
    if output.port is None:
        return edge.input == output.input
    return site.ports.port(output.row, edge.input) == output.port


def _computing(site: Site, new: Output, old: Output) -> set[str]:
    """The nodes that compute the new tensor. They keep reading the old one, or there would be a cycle."""
    stop = reach.Stop(names={old.row.name}, ops=families.NEXT_ITERATION)
    return {new.row.name, *reach.walk(site.body, [new.row.name], upstream=True, control=True, stop=stop)}
