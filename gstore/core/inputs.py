"""Parsing and writing the strings in a NodeDef's `input`, which have one form in a graph and another in a function."""

from typing import NamedTuple

from gstore.core import limits

CONTROL = -1  # the output index of a control edge
ARGUMENT_PREFIX = "arg:"  # sets an argument's stand-in apart when a node of the body has the same name


class Input(NamedTuple):
    """A parsed input string: the name of the node that is read, and which of its outputs.

    `output_index` is the number after the last colon, or CONTROL; `tf.ports` says which port that is. `suffix` is the
    text after the name, and is empty when the number alone would give that text.
    """

    src: str
    output_index: int
    suffix: str = ""

    @property
    def is_control(self) -> bool:
        """Whether this is a control input, written `^name`."""
        return self.output_index == CONTROL

    @property
    def tensor_name(self) -> str:
        """The name by which a signature or a session knows a tensor of the main graph, as in `x:0`."""
        return f"{self.src}:{self.output_index}"

    @property
    def names_an_output(self) -> bool:
        """Whether the suffix names an output argument, as inputs in a function body do: `unique:idx:0`."""
        first_after_colon = self.suffix[1:2]
        return first_after_colon.isidentifier()


def _output_index(digits: str, text: str) -> int | None:
    """Return `digits`, which ends the input `text`, as a number, or None if it is not one. Raises past the limit."""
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
        return _without_output(text)
    name, colon, digits = text.rpartition(":")
    index = _output_index(digits, text) if name else None
    if in_function and not text.startswith("^"):
        name, colon, output = text.partition(":")
        return Input(name, index or 0, colon + output)
    if index is None:
        return _without_output(text)
    is_standard_suffix = index > 0 and digits == str(index)
    return Input(name, index, "" if is_standard_suffix else colon + digits)


def _without_output(text: str) -> Input:
    """Parse an input that is only a name: a control input, or output 0."""
    if text.startswith("^"):
        return Input(text.removeprefix("^"), CONTROL)
    return Input(text, 0)


def is_plain(name: str, in_function: bool = False) -> bool:
    """Return whether a node's name, used as an input string, would be parsed as that node."""
    return parse(name, in_function) == Input(name, 0)


def normalised(text: str, in_function: bool = False) -> Input:
    """Parse an input that a user gave. Outside functions the suffix is made standard, so that `x:0` becomes `x`."""
    parsed = parse(text, in_function)
    if in_function or not parsed.suffix:
        return parsed
    needs_its_zero = parsed.output_index == 0 and not is_plain(parsed.src)  # such as a node that is named "a:1"
    return parsed if needs_its_zero else Input(parsed.src, parsed.output_index)


def spell(src: str, output_index: int, suffix: str = "", in_function: bool = False) -> str:
    """Return the input string for the fields of an Input. This is the inverse of `parse`."""
    if in_function:
        src = src.removeprefix(ARGUMENT_PREFIX)
    if output_index == CONTROL:
        return f"^{src}"
    if suffix:
        return src + suffix
    return f"{src}:{output_index}" if output_index else src
