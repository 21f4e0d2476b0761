"""Parsing and printing protobuf's text and JSON forms."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import IO, Any, TypeVar

from google.protobuf import json_format, text_format
from google.protobuf.message import Message

from gstore import proto
from gstore.core import limits
from gstore.core.errors import Advice, FormatError
from gstore.core.reporting import printable, report
from gstore.formats import floats, json_fields
from gstore.formats.messages import POOL

AnyMessage = TypeVar("AnyMessage", bound=Message)

_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_NODE_START = re.compile(r"\s*node\s*:?\s*[{<]")
_LINES_PER_BATCH = 20_000
_LONGEST_PROBLEM = 300
# Protobuf gives the cause of a parse error only as prose, which is shown to the user and decides nothing else.
_PLACE_AND_QUOTED_LINE = re.compile(r"^\d+(:\d+)? : ('.*': )?", re.DOTALL)
_UNKNOWN_NAME = re.compile(r"has no (field|value) named")
_SAVE_AS_BINARY = Advice("if a newer TensorFlow wrote this, save it in binary form, where unknown fields are kept")
# A value of the wrong type makes protobuf raise nearly anything.
_JSON_ERRORS = (json_format.Error, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def encoding_of(head: bytes) -> str:
    """Return which of UTF-8, UTF-16 and UTF-32 a text is in, judging by its start."""
    return json.detect_encoding(head)


def to_binary(stream: IO[bytes], head: bytes, size: int | None, message_type: Any) -> bytes:
    """Parse a message in text format as it streams by, and return it serialised.

    A GraphDef is parsed a batch of nodes at a time, since messages take five times the memory of their bytes.
    """
    lines = io.TextIOWrapper(stream, encoding_of(head), errors="surrogateescape", newline=None)
    numbered = _with_batch_starts(lines, size, may_split=message_type is proto.GraphDef)
    batches = []
    lines_before = 0
    try:
        for lines_before, batch in groupby(numbered, key=itemgetter(0)):  # noqa: B007  (errors are placed by it)
            message = message_type()
            rounded = floats.rounded_in_text(line for _, line in batch)
            text_format.ParseLines(rounded, message, descriptor_pool=POOL)  # type: ignore[attr-defined]
            batches.append(message.SerializeToString())
    except text_format.ParseError as error:
        raise _parse_error(error, lines_before) from None
    except RecursionError:
        raise limits.exceeded("the text nests messages far deeper than protobuf can store") from None
    except (ValueError, TypeError) as error:
        raise FormatError.of("bad_text", f"the text cannot be read after line {lines_before + 1}: {error}") from None
    finally:
        lines.detach()
    return b"".join(batches)


def _with_batch_starts(lines: Iterable[str], size: int | None, may_split: bool) -> Iterator[tuple[int, str]]:
    """Yield each line with the number of lines before its batch, and report progress.

    No string spans lines, so a batch can safely start at `node {`.
    """
    batch_start = 0
    characters_read = 0
    for number, line in enumerate(lines):
        batch_is_full = number - batch_start >= _LINES_PER_BATCH
        if may_split and batch_is_full and _NODE_START.match(line):
            batch_start = number
        if number % _LINES_PER_BATCH == 0:
            report("Parsing text", characters_read, size)
        characters_read += len(line)
        yield batch_start, line if line.isascii() else _UNDECODED_BYTE.sub(_octal_escape, line)


def _octal_escape(undecoded: re.Match[str]) -> str:
    """Return the octal escape for a byte that is not UTF-8.

    As in TensorFlow's parser, such a byte then means itself inside a string, and nothing in a comment.
    """
    [byte] = undecoded.group().encode(errors="surrogateescape")
    return f"\\{byte:o}"


def _parse_error(error: text_format.ParseError, lines_before: int) -> FormatError:
    """Turn protobuf's error for one batch into a FormatError with the line number in the whole file."""
    cause = _PLACE_AND_QUOTED_LINE.sub("", str(error))
    problem = printable(cause[:_LONGEST_PROBLEM]).removesuffix(".")
    line = error.GetLine()
    if line:
        problem = f"line {lines_before + line}, column {error.GetColumn() or 1}: {problem}"
    return FormatError.of("bad_text", problem, advice=_SAVE_AS_BINARY if _UNKNOWN_NAME.search(cause) else None)


def to_text(message: Message) -> str:
    """Print a message in text format. Raises if it has unknown fields, which text cannot hold."""
    size = len(message.SerializeToString())  # in pure Python, ByteSize() does not notice the discarding
    message.DiscardUnknownFields()
    if len(message.SerializeToString()) != size:
        problem = "the graph has fields from a newer TensorFlow, which text cannot hold"
        raise FormatError.of("unknown_fields", problem, advice=Advice("export it in binary form"))
    return text_format.MessageToString(message, as_utf8=False, descriptor_pool=POOL)


def parse_json(data: bytes) -> Any:
    """Parse JSON, raising a FormatError if it is malformed or an object repeats a key."""
    try:
        return json.loads(data, object_pairs_hook=without_repeated_keys)
    except json.JSONDecodeError as error:
        raise not_json("bad_text", error) from None
    except (ValueError, RecursionError) as error:
        raise FormatError.of("bad_text", f"the JSON cannot be read: {error}") from None


def without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's pairs as a dict, or raise ValueError if a key repeats.

    Python would keep the last value, and so lose an input or a list of nodes.
    """
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object gives the key {key!r:.100} twice")
    return found


def not_json(kind: str, error: json.JSONDecodeError) -> FormatError:
    """Return an error of this kind that says where a text stops being JSON."""
    return FormatError.of(kind, f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}")


def unreadable_json(what: str, error: Exception) -> FormatError:
    """Return the error for JSON that is well formed, but is not the message or model that it should be."""
    first_line, _, _ = str(error).partition("\n")
    cause = first_line.rstrip(".")
    if len(cause) > _LONGEST_PROBLEM:  # protobuf names every field around the value first, and the cause last
        cause = f"...{cause[-_LONGEST_PROBLEM:]}"
    return FormatError.of("bad_file", f"this {what} cannot be read: {printable(cause)}")


def from_json(value: Any, message: AnyMessage, ignore_unknown: bool = False, *, byte_lists: bool = False) -> AnyMessage:
    """Fill a message from protobuf's JSON, or raise ValueError. With `byte_lists`, bytes may be lists of integers."""
    try:
        if byte_lists:
            value = json_fields.converted(value, message.DESCRIPTOR, json_fields.encode_byte_lists)
        value = json_fields.converted(value, message.DESCRIPTOR, json_fields.normalise_scalars)
        return json_format.ParseDict(value, message, ignore_unknown, descriptor_pool=POOL)
    except SystemError as error:
        raise ValueError(str(error.__cause__)) from None
    except _JSON_ERRORS as error:
        raise ValueError(str(error)) from None
