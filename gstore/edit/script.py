"""The JSON form of edits: reading it from a file, checking it, and running it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError

from gstore.core import limits
from gstore.core.errors import Advice, Error, Fault, FormatError, did_you_mean, not_found
from gstore.core.reporting import printable
from gstore.core.rows import MAIN
from gstore.edit.all_verbs import VERBS
from gstore.edit.context import EditContext
from gstore.edit.edit_log import Edit, values_read_by
from gstore.edit.editor import Editor
from gstore.edit.verbs.declare import Verb
from gstore.edit.verbs.parameters import Parameter, Script
from gstore.formats import sources, text
from gstore.sql.blobs import blob_writes
from gstore.tf.state import ValueRead

HISTORY_OPERATIONS = ("load", "create", "update", "fork", "revert", "restore", "drop", "merge", "cherry_pick", "rebase")
_COMMON_PARAMETERS = {
    "do": Parameter(str, "text"),
    "function": Parameter(str, "text", is_required=False),
    "read": Parameter(list, "a list", is_required=False),
}
_START_OF_DOCUMENT = re.compile(r"[^\s,]")
_LONGEST_CAUSE = 300


def read(source: sources.Source) -> list[Edit]:
    """Read an edit script from a path, bytes or a binary file, and return its checked edits."""
    with sources.reading(source) as opened:
        documents = _documents(opened.read(), opened.head)
        return checked(_edits_in(documents))


def _edits_in(documents: list[Any]) -> list[Any]:
    """Return the edits in a script's JSON documents.

    A script is a series of edits, or one list of edits, or a revision that holds such a list as "edits".
    """
    if len(documents) > 1:
        return documents
    [only] = documents
    is_revision = isinstance(only, dict) and "do" not in only
    if is_revision:
        only = only.get("edits", only)
    return only if isinstance(only, list) else [only]


def _documents(data: bytes, head: bytes) -> list[Any]:
    """Decode and parse a script's JSON documents. Raise FormatError if it is unreadable or empty."""
    try:
        documents = list(_json_documents(data.decode(text.encoding_of(head))))
    except json.JSONDecodeError as error:
        raise text.not_json("bad_edit", error) from None
    except (ValueError, RecursionError) as error:
        raise FormatError.of("bad_edit", f"the script cannot be read: {error}") from None
    if not documents:
        raise FormatError.of("bad_edit", "the script is empty")
    return documents


def _json_documents(script: str) -> Iterator[Any]:
    """Yield the JSON values in a text, which are separated by white space or commas."""
    decoder = json.JSONDecoder(object_pairs_hook=text.without_repeated_keys)
    end = 0
    while True:
        start = _START_OF_DOCUMENT.search(script, end)
        if start is None:
            return
        document, end = decoder.raw_decode(script, start.start())
        yield document


def checked(edits: Iterable[Any]) -> list[Edit]:
    """Return the edits as a list, or raise FormatError with all that is wrong with their form."""
    if isinstance(edits, str | bytes | Mapping):
        advice = Advice("gstore.read_edits() reads one from a file")
        raise FormatError.of("bad_edit", "expected a list of edits", advice=advice)
    edits = list(edits)
    faults = []
    for position, edit in enumerate(edits, 1):
        faults += [Fault("bad_edit", f"edit {position}: {problem}") for problem in _problems(edit)]
    if faults:
        raise FormatError(*faults)
    return edits


def _problems(edit: Any) -> Iterator[str]:
    """Yield a message for each thing that is wrong with the form of one edit."""
    if not isinstance(edit, dict) or not isinstance(edit.get("do"), str):
        yield f'an edit is an object such as {{"do": "rename", "old": "a", "new": "b"}}, unlike {edit!r:.60}'
    elif edit["do"] in HISTORY_OPERATIONS:
        yield f"{edit['do']!r} is a step in one graph's history, and cannot be replayed"
    elif edit["do"] not in VERBS:
        yield f"there is no edit {edit['do']!r}{did_you_mean(edit['do'], VERBS)}"
    else:
        yield from _parameter_problems(VERBS[edit["do"]], edit)


def _parameter_problems(verb: Verb[Any], edit: Edit) -> Iterator[str]:
    """Yield a message for each parameter of an edit that is unknown, of the wrong type or missing."""
    parameters = {**verb.parameters, **_COMMON_PARAMETERS}
    for key, value in edit.items():
        if key not in parameters:
            yield f"{verb.name} has no parameter {key!r}{did_you_mean(str(key), parameters)}"
        elif not _has_type(value, parameters[key]):
            yield f"{key!r} must be {parameters[key].described}, not {value!r:.60}"
    for key, parameter in parameters.items():
        is_needed = parameter.is_required and parameter.unless not in edit
        if is_needed and key not in edit:
            yield f"{verb.name} needs {key!r}"


def _has_type(value: Any, parameter: Parameter) -> bool:
    """Return whether a value has the JSON type that a parameter takes."""
    if isinstance(value, bool):  # Python takes a bool for an int
        return parameter.json_type in (bool, object)
    return isinstance(value, parameter.json_type)


def run(editor: Editor, context: EditContext, edits: Iterable[Any]) -> None:
    """Check some edits and make them, each in `context` unless it names a function."""
    script = begin(editor)
    for position, edit in enumerate(checked(edits), 1):
        with prefixing_errors(f"edit {position} ({edit['do']})"):
            run_one(editor, context, script, edit)


def begin(editor: Editor) -> Script:
    """Return the Script with which to read the values of edits that start at this point of the mutation."""

    def read_blob(digest: str) -> bytes:
        """Return the stored blob that a script names by its digest, or raise NotFoundError."""
        overlay = editor.workspace.overlay
        if limits.text_problem(digest) or not blob_writes.states(overlay.head.reads, [digest]):
            raise not_found("blob", digest)
        return overlay.blob(digest)

    return Script(len(editor.handles), read_blob)


def run_one(editor: Editor, context: EditContext, script: Script, edit: Edit) -> None:
    """Make one checked edit, in `context` unless it names a function."""
    verb = VERBS[edit["do"]]
    function = edit.get("function", MAIN)
    if function:
        context = context.function(function)
    arguments, reads = _arguments(script, verb, edit)
    for value in reads:
        editor.log.note_read(value)
    verb(editor, context, **arguments)


@contextmanager
def prefixing_errors(place: str) -> Iterator[None]:
    """Put `place` before the message of any error that the block raises, to say where in a script it arose."""
    try:
        yield
    except Error as error:
        error.faults = tuple(replace(fault, message=f"{place}: {fault.message}") for fault in error.faults)
        error.args = error.faults
        raise


def _arguments(script: Script, verb: Verb[Any], edit: Edit) -> tuple[dict[str, Any], list[ValueRead]]:
    """Return an edit's JSON values as its verb's arguments, and the values that were read before it.

    Raise FormatError if one cannot be read.
    """
    try:
        arguments = {key: each.read(script, edit[key]) for key, each in verb.parameters.items() if key in edit}
        return arguments, values_read_by(edit)
    except (DecodeError, ValueError, TypeError, AttributeError, RecursionError) as error:
        first_line, _, _ = str(error).partition("\n")
        raise FormatError.of("bad_edit", printable(first_line[:_LONGEST_CAUSE])) from None
