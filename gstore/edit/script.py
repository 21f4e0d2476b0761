"""The JSON form of edits: reading it from a file, checking it, and running it."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError

from gstore import proto
from gstore.core import attr_values
from gstore.core.attr_sets import ReadBlob
from gstore.errors import Error, Fault, FormatError, did_you_mean
from gstore.formats import sources, text
from gstore.values import Forward

Edit = dict[str, Any]

# Each edit's parameters, in the order that its method takes them. A "?" marks an optional one.
VERBS = {
    "add_node": "def? name? op? inputs? device? attrs?",
    "build": "name op inputs? controls? device? attrs?",
    "remove_node": "node",
    "set_name": "node name",
    "set_op": "node op",
    "set_device": "node device",
    "set_fanin": "node index input",
    "remove_fanin": "node index",
    "add_control": "node input",
    "remove_control": "node input",
    "set_attr": "node key value",
    "remove_attr": "node key",
    "reset": "",
    "apply": "",
    "rename": "old new",
    "rename_scope": "old new",
    "rewire": "old new",
    "remove": "nodes",
    "bypass": "nodes",
    "extract": "outputs inputs?",
    "prune": "keep",
    "set_shape": "node shape",
    "replace_device": "pattern device",
    "sort": "ignore_cycles?",
}
_NOT_REPLAYABLE = ("load", "update", "fork", "revert", "restore", "drop")
_TYPES: dict[str, tuple[Any, str]] = {
    "node": (str | int, "a name or the number of an added node"),
    "index": (int, "a number"),
    "def": (dict, "a NodeDef"),
    "attrs": (dict, "an object"),
    "value": (object, ""),
    "shape": (list | None, "a list of sizes, or null"),
    "inputs": (list | dict, "a list"),
    "ignore_cycles": (bool, "true or false"),
} | dict.fromkeys(("nodes", "outputs", "keep", "controls"), (list, "a list"))
_SPACE = re.compile(r"[\s,]*")


def read_edits(source: sources.Source) -> list[Edit]:
    """Read an edit script from a path, bytes or a binary file, and check its form.

    It may be a JSON list, JSON Lines, or what `gstore show --json` prints.
    """
    with sources.blaming(sources.path_of(source)):
        with sources.opened(source) as opened:
            documents = _documents(opened.read(), opened.head)
        if len(documents) == 1 and isinstance(documents[0], dict) and "do" not in documents[0]:
            documents = [documents[0].get("edits", documents[0])]
        return checked(documents[0] if len(documents) == 1 and isinstance(documents[0], list) else documents)


def _documents(data: bytes, head: bytes) -> list[Any]:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError(f"an object gives one of the keys {list(found)!r:.100} twice")
        return found

    documents, at, decoder = [], 0, json.JSONDecoder(object_pairs_hook=no_repeats)
    try:
        script = data.decode(text.encoding_of(head))
        while (space := _SPACE.match(script, at)) and space.end() < len(script):
            document, at = decoder.raw_decode(script, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise text.not_json("bad_edit", error) from None
    except (ValueError, RecursionError) as error:
        raise FormatError.of("bad_edit", f"the script cannot be read: {error}") from None
    if not documents:
        raise FormatError.of("bad_edit", "the script is empty")
    return documents


def checked(edits: Iterable[Any]) -> list[Edit]:
    if isinstance(edits, str | bytes | Mapping):
        raise FormatError.of("bad_edit", "expected a list of edits; gstore.read_edits() reads one from a file")
    edits = list(edits)
    faults = [
        Fault("bad_edit", f"edit {n}: {problem}") for n, edit in enumerate(edits, 1) for problem in _problems(edit)
    ]
    if faults:
        raise FormatError(*faults)
    return edits


def _problems(edit: Any) -> Iterable[str]:
    if not isinstance(edit, dict) or not isinstance(edit.get("do"), str):
        yield f'an edit is an object such as {{"do": "rename", "old": "a", "new": "b"}}, unlike {edit!r:.60}'
        return
    verb = edit["do"]
    if verb in _NOT_REPLAYABLE:
        yield f"{verb!r} is a step in one graph's history, and cannot be replayed"
    elif verb not in VERBS:
        yield f"there is no edit {verb!r}{did_you_mean(verb, VERBS)}"
    else:
        words = VERBS[verb].split()
        known = [word.rstrip("?") for word in words] + ["function", "do"]
        required = ["name", "op"] if verb == "add_node" and "def" not in edit else [w for w in words if w[-1] != "?"]
        for key, value in edit.items():
            expected, described = _TYPES.get("node" if (verb, key) == ("rename", "old") else key, (str, "text"))
            if key not in known:
                yield f"{verb} has no parameter {key!r}{did_you_mean(str(key), known)}"
            elif not isinstance(value, expected) or (isinstance(value, bool) and expected not in (bool, object)):
                yield f"{key!r} must be {described}, not {value!r:.60}"
        yield from (f"{verb} needs {key!r}" for key in required if key not in edit)


def run(mutation: Any, edits: Iterable[Any], first_handle: int, read_blob: ReadBlob) -> None:
    """`first_handle` is the number that the mutation gives the first node that this script adds."""
    for position, edit in enumerate(checked(edits), 1):
        try:
            target = mutation.function(edit["function"]) if edit.get("function") else mutation
            try:
                positional, named = _arguments(edit, first_handle, read_blob)
            except (DecodeError, ValueError, TypeError, AttributeError, RecursionError) as error:
                raise FormatError.of("bad_edit", repr(str(error).partition("\n")[0][:300])[1:-1]) from None
            getattr(target, edit["do"])(*positional, **named)
        except Error as error:
            error.args = error.faults = tuple(
                replace(f, message=f"edit {position} ({edit['do']}): {f.message}") for f in error.faults
            )
            raise


def _arguments(edit: Edit, first_handle: int, read_blob: ReadBlob) -> tuple[list[Any], dict[str, Any]]:
    def node(given: Any) -> Any:
        return given + first_handle if type(given) is int and given >= 0 else given

    def attr(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if "blob" in given or "bytes" in given:
            data = read_blob(str(given["blob"])) if "blob" in given else base64.b64decode(given["bytes"], validate=True)
            return proto.AttrValue.FromString(data)
        return text.from_json(given, proto.AttrValue())

    def tensor(given: Any) -> Any:
        if isinstance(given, dict):
            return Forward(given.get("forward", ""), attr_values.to_dtype(given.get("dtype")))
        return [tensor(each) for each in given] if isinstance(given, list) else node(given)

    decoders: dict[str, Callable[[Any], Any]] = {"node": node, "old": node, "value": attr}
    named = {
        key: decoders.get(key, lambda same: same)(value) for key, value in edit.items() if key not in ("do", "function")
    }
    positional = [node(each) for each in named.pop("nodes", [])]
    if "def" in named:
        definition = dict(named.pop("def"))
        named["attrs"] = definition.pop("attr", {}) | named.get("attrs", {})
        named["name"] = text.from_json(definition, proto.NodeDef())
    if "attrs" in named:
        named["attrs"] = {key: attr(value) for key, value in named["attrs"].items()}
    if edit["do"] == "build":
        positional = [named.pop("name"), named.pop("op"), *map(tensor, named.pop("inputs", []))]
    return positional, named
