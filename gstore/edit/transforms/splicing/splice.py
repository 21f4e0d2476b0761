"""Copying a graph in under a prefix, and connecting it."""

from dataclasses import replace

from gstore.core.errors import Advice, listed
from gstore.edit.context import EditContext
from gstore.edit.transforms.endpoints import check_can_be_served
from gstore.edit.transforms.fed_outputs import separating_fed_outputs
from gstore.edit.transforms.functions import write_functions
from gstore.edit.transforms.splicing.connections import Connections, EndpointResolver, replacements, resolved
from gstore.edit.transforms.splicing.imported_graph import ImportedGraph
from gstore.edit.transforms.splicing.into_main import splice_into_main
from gstore.edit.transforms.splicing.into_wrapper import splice_into_wrapper
from gstore.edit.transforms.splicing.isolating import isolated
from gstore.edit.transforms.splicing.open_sizes import review_open_sizes
from gstore.edit.transforms.splicing.source import SOURCE, read_state
from gstore.edit.verbs.declare import verb
from gstore.edit.verbs.parameters import SIGNATURE, NameTranslation, text, texts
from gstore.tf.ops import rules


def _translate_connect(names: NameTranslation, connect: dict[str, str]) -> dict[str, str]:
    """Return a logged `connect` with its names translated, to replay it on another graph."""
    return {
        names.key_or_tensor(placeholder, inputs_first=True): names.key_or_tensor(tensor, inputs_first=False)
        for placeholder, tensor in connect.items()
    }


def _translate_outputs(names: NameTranslation, outputs: dict[str, str]) -> dict[str, str]:
    """Return logged `outputs` with their tensors translated, to replay them on another graph."""
    return {key: names.key_or_tensor(tensor, inputs_first=False) for key, tensor in outputs.items()}


_CONNECT = replace(texts("connect"), translate=_translate_connect)
_OUTPUTS = replace(texts("outputs"), translate=_translate_outputs)


@verb(source=SOURCE, prefix=text("prefix"), connect=_CONNECT, signature=SIGNATURE, outputs=_OUTPUTS)
def splice(
    context: EditContext,
    source: ImportedGraph,
    prefix: str,
    connect: dict[str, str],
    signature: str | None,
    outputs: dict[str, str],
) -> None:
    """Copy a graph in under `prefix`, replace the placeholders in `connect`, and add `outputs` to the signature."""
    if context.is_function:
        raise context.refusal("a splice goes into the main graph or a signature, and not into a function")
    prefix = prefix.removesuffix("/")
    if any(rules.name_warnings(prefix, context.name)):
        raise context.refusal(f"TensorFlow takes no node whose name starts with {prefix + '/'!r}")
    signature = context.state.signatures.choose(signature)
    _check_output_keys(context, signature, outputs)

    context.refresh_annotations()
    graph = isolated(source.graph, prefix, context.state)
    imported_state = read_state(context, graph)
    resolver = EndpointResolver(context, imported_state, prefix, signature, source.keys)
    host_replacements, imported_replacements = replacements(context, resolver, connect)
    results = {key: resolved(context, resolver.tensor(name), imported_replacements) for key, name in outputs.items()}
    for endpoint in results.values():
        check_can_be_served(context, endpoint.name, endpoint.dtype)
    connections = Connections(
        graph, imported_state, prefix, signature, host_replacements, imported_replacements, results, source.keys
    )
    review_open_sizes(context, connections)

    builder = context.new_delta()
    write_functions(context.state, builder, graph.library.function)
    builder.apply()
    if context.state.meta_graph.has_object_graph:
        splice_into_wrapper(context, source, connections)
    else:
        with separating_fed_outputs(context):
            splice_into_main(context, source, connections)


def _check_output_keys(context: EditContext, signature: str | None, outputs: dict[str, str]) -> None:
    """Refuse new outputs if there is no signature, or if their keys are taken."""
    if not outputs:
        return
    if signature is None:
        advice = Advice(
            "splice without them, and then use add_signature",
            "splice without them, and then use `gstore signature GRAPH add`",
        )
        raise context.refusal("the graph has no signature to add outputs to", advice=advice)
    taken = [key for key in outputs if key in context.state.signatures[signature].outputs]
    if taken:
        advice = Advice("choose other keys, or rename the outputs first")
        raise context.refusal(f"signature {signature!r} has the outputs {listed(taken)} already", advice=advice)
