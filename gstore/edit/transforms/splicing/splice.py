"""Copying a graph in under a prefix, and connecting it."""

from dataclasses import replace

from gstore.core.errors import Advice, listed
from gstore.edit.context import Site
from gstore.edit.transforms.endpoints import check_can_be_served
from gstore.edit.transforms.functions import write_functions
from gstore.edit.transforms.splicing.connections import Ends, Joints, final, replacements
from gstore.edit.transforms.splicing.imported_graph import Graft
from gstore.edit.transforms.splicing.into_main import splice_into_main
from gstore.edit.transforms.splicing.into_wrapper import splice_into_wrapper
from gstore.edit.transforms.splicing.placing import placed
from gstore.edit.transforms.splicing.source import SOURCE, read_state
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import SIGNATURE, Names, text, texts
from gstore.tf.ops import rules


def _carry_ends(names: Names, ends: dict[str, str]) -> dict[str, str]:
    return {names.tensor(placeholder): names.tensor(tensor) for placeholder, tensor in ends.items()}


_CONNECT = replace(texts("connect"), carry=_carry_ends)


@verb(source=SOURCE, prefix=text("prefix"), connect=_CONNECT, signature=SIGNATURE, outputs=texts("outputs"))
def splice(
    site: Site, source: Graft, prefix: str, connect: dict[str, str], signature: str | None, outputs: dict[str, str]
) -> None:
    if site.is_function:
        raise site.refusal("a splice goes into the main graph or a signature, and not into a function")
    prefix = prefix.removesuffix("/")
    if any(rules.name_warnings(prefix, site.name)):
        raise site.refusal(f"TensorFlow takes no node whose name starts with {prefix + '/'!r}")
    signature = site.state.signatures.choose(signature)
    _check_output_keys(site, signature, outputs)

    site.keep_annotations_true()
    graph = placed(source.graph, prefix, site.state)
    grafted_state = read_state(site, graph)
    ends = Ends(site, grafted_state, prefix, signature, source.keys)
    own, grafted = replacements(site, ends, connect)
    results = {key: final(site, ends.tensor(name), grafted) for key, name in outputs.items()}
    for end in results.values():
        check_can_be_served(site, end.name, end.dtype)
    joints = Joints(graph, grafted_state, prefix, signature, own, grafted, results)

    step = site.step()
    write_functions(site.state, step, graph.library.function)
    step.apply()
    if site.state.meta_graph.has_object_graph:
        splice_into_wrapper(site, source, joints)
    else:
        splice_into_main(site, source, joints)


def _check_output_keys(site: Site, signature: str | None, outputs: dict[str, str]) -> None:
    if not outputs:
        return
    if signature is None:
        advice = Advice(
            "splice without them, and then use add_signature",
            "splice without them, and then use `gstore signature GRAPH add`",
        )
        raise site.refusal("the graph has no signature to add outputs to", advice=advice)
    taken = [key for key in outputs if key in site.state.signatures[signature].outputs]
    if taken:
        advice = Advice("choose other keys, or rename the outputs first")
        raise site.refusal(f"signature {signature!r} has the outputs {listed(taken)} already", advice=advice)
