"""The strings in a NodeDef's `input`, which are spelled one way in a graph and another in a function body."""

from typing import NamedTuple

from gstore import limits

CONTROL = -1  # the output index of a control edge
ARGUMENT_PREFIX = "arg:"  # sets an argument's stand-in apart when a node of the body has the same name


class Input(NamedTuple):
    """What a node reads. `output_index` is the number after the last colon; tf.ports says which port that is.

    `spelling` is the text after the name, where that is not what the number alone would give.
    """

    src: str
    output_index: int
    spelling: str = ""

    @property
    def is_control(self) -> bool:
        return self.output_index == CONTROL

    @property
    def names_an_output(self) -> bool:
        """Whether it is spelled as a function body spells a node's output: `unique:idx:0`."""
        return self.spelling[1:2].isidentifier()


def _port(digits: str, text: str) -> int | None:
    if not (digits.isascii() and digits.isdigit()):
        return None
    if len(digits) > limits.NAME_BYTES or int(digits) > limits.PORT:
        raise limits.exceeded(f"the input {text!r:.80} has a port above {limits.PORT:,}")
    return int(digits)


def parse(text: str, in_function: bool = False) -> Input:
    """Read an input string, keeping what is needed to write it back the same.

    >>> [tuple(parse(text)) for text in ("a", "a:1", "a:0", "^a", "a:x")]
    [('a', 0, ''), ('a', 1, ''), ('a', 0, ':0'), ('a', -1, ''), ('a:x', 0, '')]
    >>> tuple(parse("unique:idx:0", in_function=True))
    ('unique', 0, ':idx:0')
    """
    if ":" not in text:
        return Input(text[1:], CONTROL) if text.startswith("^") else Input(text, 0)
    name, colon, digits = text.rpartition(":")
    port = _port(digits, text) if name else None
    if in_function and not text.startswith("^"):
        name, colon, output = text.partition(":")
        return Input(name, port or 0, colon + output)
    if port is not None:
        return Input(name, port, "" if port and digits == str(port) else colon + digits)
    return Input(text[1:], CONTROL) if text.startswith("^") else Input(text, 0)


def is_plain(name: str, in_function: bool = False) -> bool:
    """Whether a node's name, used as an input, means that node."""
    return parse(name, in_function) == (name, 0, "")


def normalised(text: str, in_function: bool = False) -> Input:
    """Parse an input of an edit, where port 0 is written `x` whatever the edit says."""
    parsed = parse(text, in_function)
    if in_function or not parsed.spelling or (parsed.output_index == 0 and not is_plain(parsed.src)):
        return parsed
    return Input(parsed.src, parsed.output_index)


def spell(src: str, port: int, spelling: str = "", in_function: bool = False) -> str:
    if in_function:
        src = src.removeprefix(ARGUMENT_PREFIX)
    if port == CONTROL:
        return f"^{src}"
    return src + (spelling or (f":{port}" if port else ""))
