"""A logged edit as a sentence, for people who read the history."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from gstore.core import constants
from gstore.core.summaries import summarise
from gstore.core.values import Shape
from gstore.edit.verbs.parameters import read_inline_attr

_ITEMS_SHOWN = 5
_LONGEST_VALUE = 200  # characters

# Each placeholder is a key of the edit's JSON form.
SENTENCES = {
    "add_control": "Make {node} wait for {input}",
    "add_node": "Add the {op} node {name}",
    "add_output": "Add {tensor} as the output {key}",
    "add_signature": "Add the signature {key}",
    "apply": "Apply the edits so far",
    "build": "Add the {op} node {name}",
    "bypass": "Bypass {nodes}",
    "cherry_pick": "Cherry-pick {graph}@{revision}",
    "create": "Create an empty graph",
    "drop": "Drop {graph}",
    "extend_variable": "Extend {name} with {values}",
    "extract": "Extract what computes {outputs}",
    "find_matches": "Find the matches of {pattern}",
    "fold_batch_norms": "Fold the batch norms",
    "fold_constants": "Fold the constants",
    "fork": "Fork {graph}@{revision}",
    "freeze": "Freeze the variables",
    "inline": "Inline the calls",
    "load": "Load a {format}",
    "merge": "Merge {graph}@{revision}",
    "prune": "Prune, and keep {keep}",
    "quantize": "Quantize the weights to {dtype}",
    "rebase": "Rebase onto {graph}@{revision}",
    "remove": "Remove {nodes}",
    "remove_attr": "Remove the attribute {key} from {node}",
    "remove_control": "Stop {node} from waiting for {input}",
    "remove_fanin": "Remove input {index} of {node}",
    "remove_node": "Remove {node}",
    "remove_output": "Remove the output {key}",
    "remove_signature": "Remove the signature {key}",
    "rename": "Rename {old} to {new}",
    "rename_input": "Rename the input {old} to {new}",
    "rename_output": "Rename the output {old} to {new}",
    "rename_scope": "Rename the scope {old} to {new}",
    "rename_signature": "Rename the signature {old} to {new}",
    "replace_device": "Move the nodes on {pattern} to {device}",
    "replace_matches": "Replace the matches",
    "reset": "Discard the staged edits",
    "restore": "Restore revision {revision}",
    "revert": "Revert revision {revision}",
    "rewire": "Make the readers of {old} read {new}",
    "rewrite": "Rewrite {pattern} as {replacement}",
    "set_attr": "Set the attribute {key} of {node} to {value}",
    "set_device": "Put {node} on {device}",
    "set_fanin": "Set input {index} of {node} to {input}",
    "set_name": "Set the name of {node} to {name}",
    "set_op": "Set the op of {node} to {op}",
    "set_rules": "Set the graph's rules",
    "set_shape": "Set the shape of {node} to {shape}",
    "set_variable": "Set the variable {name} to {value}",
    "slice_variable": "Keep only the indices {indices} of {name}",
    "sort": "Sort the nodes",
    "splice": "Splice a graph in under {prefix}",
    "update": "Update to a {format}",
}
# What only gstore needs, to follow or replay an edit.
_UNSAID = {"do", "def", "digest", "lineage", "credits", "read", "settled", "source", "replacements", "repairs"}
_NAME_NODES = {"node", "nodes", "input", "inputs", "controls", "keep", "outputs", "old", "new", "tensor"}
_HOLD_VALUES = {"value", "values", "attrs", "attr"}


def describe_edit(edit: Mapping[str, Any]) -> str:
    """Return one of a revision's `edits` as a sentence. Long values are cut short, and large tensors left out.

    >>> describe_edit({"do": "set_attr", "node": "conv", "key": "padding", "value": {"s": "U0FNRQ=="}})
    'Set the attribute padding of conv to SAME.'
    >>> describe_edit({"do": "extract", "outputs": ["y"], "inputs": ["a", "b"]})
    'Extract what computes y (inputs: a, b).'
    """
    fields = {**edit, **edit.get("def", {})}
    texts = {key: _text(key, value) for key, value in fields.items() if key not in _UNSAID}
    template = SENTENCES.get(edit["do"], "")
    unsaid = {key: text for key, text in texts.items() if text and f"{{{key}}}" not in template}
    others = "; ".join(f"{key.replace('_', ' ')}: {text}" for key, text in unsaid.items())
    sentence = template.format_map(defaultdict(lambda: '""', {key: text for key, text in texts.items() if text}))
    sentence = sentence or edit["do"].replace("_", " ").capitalize()  # an edit of a later release
    return f"{sentence} ({others})." if others else f"{sentence}."


def _text(key: str, value: Any) -> str:
    """Return the text for the value of one of an edit's keys."""
    if key == "shape":
        text = str(Shape(value))
    elif key in ("value", "values") and isinstance(value, dict):
        text = _attribute_text(value)
    elif isinstance(value, dict) and "forward" in value:
        text = str(value["forward"])
    elif isinstance(value, dict):
        inner_key = "value" if key in _HOLD_VALUES else key
        text = _joined([f"{name} = {_text(inner_key, each)}" for name, each in value.items()])
    elif isinstance(value, list):
        text = _joined([_text(key, each) for each in value])
    elif isinstance(value, bool):
        text = "yes" if value else "no"
    elif isinstance(value, int) and key in _NAME_NODES:
        text = f"the added node {value}"
    else:
        text = "" if value is None else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _joined(texts: list[str]) -> str:
    """Join the first few texts, and count the rest."""
    shown = ", ".join(texts[:_ITEMS_SHOWN])
    return f"{shown} and {len(texts) - _ITEMS_SHOWN:,} more" if len(texts) > _ITEMS_SHOWN else shown


def _attribute_text(logged: dict[str, Any]) -> str:
    """Return the text for a logged attribute or tensor, with its values if they are few."""
    if "loaded" in logged:
        return "its values in the checkpoint's files"
    if "blob" in logged or "packed" in logged:
        return "a large value"
    value = read_inline_attr(logged).SerializeToString()
    return f"{summarise(value).text} {constants.small_value(value) or ''}".rstrip()
