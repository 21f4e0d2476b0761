"""`gstore info`: the answers to a newcomer's first questions about a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import click

import gstore
from gstore.cli import output
from gstore.cli.app import App, chosen_body
from gstore.cli.options import (
    all_option,
    body_options,
    file_or_graph_argument,
    json_option,
    pass_app,
    should_infer_shapes,
)
from gstore.formats.paths import shown

_LOADER_KEY_PREFIX = "__saved_model_"  # starts the keys of the init op and the train op

Signatures = dict[str, dict[str, dict[str, str]]]  # by key, then by "inputs" or "outputs", then by name


class _ModelSummary(NamedTuple):
    """The flat view of what one signature runs, with its summary and the counts of its weights."""

    flat: gstore.View
    signature: str | None
    summary: gstore.Summary
    parameters: int
    variables: int


@click.command()
@file_or_graph_argument("graph", "GRAPH|FILE")
@body_options
@all_option
@json_option
@pass_app
def info(app: App, graph: str, function: str, signature: str | None, everything: bool, as_json: bool) -> None:
    """Show a graph's signatures, inputs, outputs, parameters and ops.

    Of a SavedModel it shows what the default signature runs, or the one given with -s.

    Example: gstore info net
    """
    view = chosen_body(app.graph_or_file_view(graph), function, signature)
    stored = app.locate(graph).graph if view.revision else None
    forked_from = stored.forked_from if stored else None
    summary = view.summary()
    signatures = {} if function else {key: _signature_json(each) for key, each in view.signature_defs.items()}
    flat = None
    if signature is not None and not function:
        flat = view
    elif view.format == "savedmodel" and not function:
        flat = default_flat_view(view)
    model = None if flat is None else _summarise_model(flat)

    if as_json:
        name = stored.name if stored else shown(graph)
        heading = {"graph": name, "revision": view.revision, "forked_from": forked_from}
        output.as_json(heading | output.plain(summary) | {"signatures": signatures, "model": _model_json(model)})
        return
    header: dict[str, object] = {
        "graph": [f"{stored.name}@{view.revision}"] if stored else [],
        "file": [] if stored else [shown(graph)],
        "forked from": [forked_from] if forked_from else [],
        "format": [summary.format] if signature is None else [],
    }
    if not everything:
        signatures = {key: each for key, each in signatures.items() if not key.startswith(_LOADER_KEY_PREFIX)}
    if model is None:
        lists = _likely_inputs_and_outputs(view, summary) | _graph_lists(summary, signatures, bool(function))
        output.details(header | _size_fields(summary), lists, everything)
        return
    lists = _model_lists(model, signatures)
    if signature is None:
        lists |= {label: [text] for label, text in _size_fields(summary).items()}
        lists["nodes"] = [f"{summary.nodes:,} in the main graph"]
    hidden = () if everything else summary.loader_functions
    shown_functions = {name: size for name, size in summary.functions.items() if name not in hidden}
    lists["functions"] = _function_lines(shown_functions)
    output.details(header, lists, everything)


def default_flat_view(view: gstore.View) -> gstore.View | None:
    """Return the flat view of the default signature, or else of the first.

    If the calls cannot be inlined, print a note and return None.
    """
    served = [key for key in view.signature_defs if not key.startswith(_LOADER_KEY_PREFIX)]
    key = None if "serving_default" in served else next(iter(served), None)
    try:
        return view.flatten(key)
    except (gstore.InvalidGraphError, gstore.StoreError) as error:
        if isinstance(error, gstore.StoreError) and error.kind != "limit":  # the store failed, and not the model
            raise
        output.note(f"Only the main graph is shown: {error.text(for_command=True)}")
        return None


def _summarise_model(flat: gstore.View) -> _ModelSummary:
    """Summarise a flat view, counting as parameters the floating-point variables that it uses."""
    used = [variable for variable in flat.variables.values() if any(name in flat for name in variable.nodes)]
    weights = [variable for variable in used if variable.dtype.is_floating]
    parameters = sum(variable.size or 0 for variable in weights)
    signature = next(iter(flat.signature_defs), None)
    return _ModelSummary(flat, signature, flat.summary(), parameters, len(weights))


def _model_json(model: _ModelSummary | None) -> dict[str, Any] | None:
    """Return a model's signature, parameters and ops as JSON, or None without a model."""
    if model is None:
        return None
    return {"signature": model.signature, "parameters": model.parameters, "ops": model.summary.all_ops}


def _model_lists(model: _ModelSummary, signatures: Signatures) -> dict[str, Iterable[str]]:
    """Return the labelled lines that describe what a signature runs."""
    summary = model.summary
    lists: dict[str, Iterable[str]] = {"signatures": _signature_lines(signatures)}
    if model.signature is None:
        lists |= _likely_inputs_and_outputs(model.flat, summary)
    runs = output.counted(sum(summary.all_ops.values()), "node")
    return lists | {
        "parameters": [f"{model.parameters:,} in {output.counted(model.variables, 'variable')}"],
        "runs": [runs if model.signature is None else f"{runs} for {model.signature}"],
        "ops": _count_lines(summary.all_ops),
        "devices": _count_lines(summary.devices) if any(summary.devices) else [],
    }


def _size_fields(summary: gstore.Summary) -> dict[str, str]:
    """Return the labelled counts of a graph's nodes, edges and bytes of constants."""
    return {
        "nodes": f"{summary.nodes:,}",
        "edges": f"{summary.regular_edges:,} regular, {summary.control_edges:,} control",
        "constants": f"{summary.constant_bytes:,} bytes",
    }


def _graph_lists(summary: gstore.Summary, signatures: Signatures, is_function: bool) -> dict[str, Iterable[str]]:
    """Return the labelled lines for a stored body's signatures, ops, devices and functions."""
    return {
        "signatures": _signature_lines(signatures),
        "ops": _count_lines(summary.all_ops if is_function else summary.ops),
        "devices": _count_lines(summary.devices),
        "functions": _function_lines(summary.functions),
    }


def _likely_inputs_and_outputs(view: gstore.View, summary: gstore.Summary) -> dict[str, Iterable[str]]:
    """Return the labelled lines for a view's likely inputs and outputs.

    Resource arguments and control results are left out. A function has them for every weight, and they would hide the
    rest.
    """
    outputs = [name for name in summary.outputs if not name.startswith("return:^")]
    if should_infer_shapes(view, None):
        outputs = [f"{name}  {' '.join(output.typed_shapes(view[name]))}".rstrip() for name in outputs]
    return {
        "likely inputs": [f"{name}  {kind}" for name, kind in summary.inputs.items() if kind != "resource"],
        "likely outputs": outputs,
    }


def _count_lines(counts: dict[str, int]) -> list[str]:
    """Return a line such as "12 MatMul" for each count."""
    return [f"{count:,} {value or '(none)'}" for value, count in counts.items()]


def _function_lines(sizes: dict[str, int]) -> list[str]:
    """Return a line for each function, with its number of nodes."""
    return [f"{name} ({output.counted(count, 'node')})" for name, count in sizes.items()]


def _signature_json(signature: Any) -> dict[str, dict[str, str]]:
    """Describe a SignatureDef's inputs and outputs, each sorted by name."""
    return {
        "inputs": {name: _tensor_text(signature.inputs[name]) for name in sorted(signature.inputs)},
        "outputs": {name: _tensor_text(signature.outputs[name]) for name in sorted(signature.outputs)},
    }


def _signature_lines(signatures: Signatures) -> list[str]:
    """Return a line for each input and output of each signature, with serving_default first."""
    lines = []
    for key in sorted(signatures, key=lambda key: key != "serving_default"):
        lines += [f"{key}: input {name} = {tensor}" for name, tensor in signatures[key]["inputs"].items()]
        lines += [f"{key}: output {name} = {tensor}" for name, tensor in signatures[key]["outputs"].items()]
    return lines


def _tensor_text(tensor_info: Any) -> str:
    """Describe a signature's TensorInfo, as in "x:0 float[?,4]"."""
    shape = tensor_info.tensor_shape
    dims = None if shape.unknown_rank else [dim.size for dim in shape.dim]
    return f"{tensor_info.name or '(composite)'} {gstore.DType(tensor_info.dtype)}{gstore.Shape(dims)}"
