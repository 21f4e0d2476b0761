"""Protobuf's text and JSON forms, as editors and shells really save it."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import IO, Any, TypeVar

from google.protobuf import json_format, text_format
from google.protobuf.message import Message

from gstore import limits, proto
from gstore.errors import FormatError
from gstore.formats import floats
from gstore.reporting import report

M = TypeVar("M", bound=Message)

_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1f]")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_NODE_START = re.compile(r"\s*node\s*:?\s*[{<]")
_LINES_PER_BATCH = 20_000
_POOL: Any = proto.GraphDef.DESCRIPTOR.file.pool  # so that an Any reads the same with or without TensorFlow imported


def encoding_of(head: bytes) -> str:
    for mark, encoding in _BOMS:
        if head.startswith(mark):
            return encoding
    if len(head) >= 8 and not any(head[1:8:2]) and all(head[0:8:2]):
        return "utf-16-le"
    if len(head) >= 8 and not any(head[0:8:2]) and all(head[1:8:2]):
        return "utf-16-be"
    return "utf-8-sig"


def as_text(head: bytes) -> str | None:
    """The start of a file as text, or None if it is binary."""
    decoded = head.decode(encoding_of(head), errors="ignore")
    return None if not decoded or _CONTROL_CHARACTERS.search(decoded) else decoded


def to_binary(stream: IO[bytes], head: bytes, size: int | None, message_type: Any) -> bytes:
    """Parse a text file as it streams by.

    A GraphDef is parsed a batch of nodes at a time, since messages take five times the memory of their bytes.
    """
    wrapper = io.TextIOWrapper(stream, encoding_of(head), errors="surrogateescape", newline=None)
    first_line, pieces = 0, []
    try:
        for first_line, lines in _batches(wrapper, size, split=message_type is proto.GraphDef):  # noqa: B007
            message, rounded = message_type(), floats.rounded_in_text(lines)
            text_format.ParseLines(rounded, message, descriptor_pool=_POOL)  # type: ignore[attr-defined]
            pieces.append(message.SerializeToString())
    except text_format.ParseError as error:
        raise FormatError.of("bad_text", _explain(error, first_line)) from None
    except RecursionError:
        raise limits.exceeded("the text nests messages far deeper than protobuf can store") from None
    except (ValueError, TypeError) as error:
        raise FormatError.of("bad_text", f"the text cannot be read after line {first_line + 1}: {error}") from None
    finally:
        wrapper.detach()
    return b"".join(pieces)


def _batches(lines: Iterable[str], size: int | None, split: bool) -> Iterator[tuple[int, Iterator[str]]]:
    """Runs of lines, each with the number of lines before it. No string spans lines, so `node {` is a safe cut."""

    def marked() -> Iterator[tuple[int, str]]:
        first = done = 0
        for number, line in enumerate(lines):
            if split and number - first >= _LINES_PER_BATCH and _NODE_START.match(line):
                first = number
            if not number % _LINES_PER_BATCH:
                report("Parsing text", done, size)
            done += len(line)
            # A byte that is not UTF-8 means itself inside a string, and nothing inside a comment.
            yield first, line if line.isascii() else _UNDECODED_BYTE.sub(lambda m: f"\\{ord(m[0]) - 0xDC00:o}", line)

    for first, batch in groupby(marked(), key=lambda pair: pair[0]):
        yield first, (line for _, line in batch)


def _explain(error: text_format.ParseError, first_line: int) -> str:
    problem = re.sub(r"^\d+(:\d+)? : ('.*': )?", "", str(error), flags=re.DOTALL)
    problem = repr(problem[:200])[1:-1].replace("\\'", "'")
    if "has no field named" in problem or "has no value named" in problem:
        problem += " If a newer TensorFlow wrote this, save it in binary form, where unknown fields are kept."
    line, column = error.GetLine(), error.GetColumn()
    return f"line {first_line + line}, column {column or 1}: {problem}" if line else problem


def not_json(kind: str, error: json.JSONDecodeError) -> FormatError:
    return FormatError.of(kind, f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}")


def from_json(value: Any, message: M, ignore_unknown: bool = False) -> M:
    """Fill a message from protobuf's JSON. A value of the wrong type makes protobuf raise nearly anything."""
    try:
        return json_format.ParseDict(floats.rounded_in_json(value, message.DESCRIPTOR), message, ignore_unknown)
    except (
        json_format.Error,
        SystemError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(str(error.__cause__ if isinstance(error, SystemError) else error)) from None


def to_text(message: Message) -> str:
    size = len(message.SerializeToString())  # in pure Python, ByteSize() does not notice the discarding
    message.DiscardUnknownFields()
    if len(message.SerializeToString()) != size:
        problem = "the graph has fields from a newer TensorFlow, which text cannot hold; export it in binary form"
        raise FormatError.of("unknown_fields", problem)
    return text_format.MessageToString(message, as_utf8=False, descriptor_pool=_POOL)
