"""The bounds on what a store accepts. They are the same on every engine; see docs/reference/limits.md."""

from gstore.core.errors import Advice, StoreError

NAME_BYTES = 2000  # PostgreSQL cannot index much more
WAIT_SECONDS = 2_000_000  # the engines count milliseconds in 32 bits, so a longer time limit is cut to this
PORT = 2**31 - 1
OUTPUTS = 10_000_000  # the most outputs that are listed for one node
MESSAGE_BYTES = 2**31 - 1  # where protobuf's C++ readers stop
ARCHIVE_BYTES = 2**31  # what any archive may unpack to
ARCHIVE_RATIO = 100  # a larger one may unpack to this many times its own size
ARCHIVE_MEMBERS = 100_000
ARCHIVE_DEPTH = 64  # the names in a member's path
ARCHIVE_HEADER_BYTES = 2**16  # of one tar member
ATTRIBUTE_DEPTH = 20  # function references inside function references; protobuf gives up at about 30
EXPANDED_TENSOR_BYTES = 2**31  # a tensor may store one value and claim any shape
EXPANDED_NODES = 1_000_000  # the nodes that inlining calls may add to a flat view
EXPANDED_CONTROL_EDGES = 20_000_000  # the control edges that a flat view passes through calls
EXPANDED_NAME_CHARACTERS = 200_000_000  # in all the call paths of a flat view
CALL_DEPTH = 10_000
CHECKPOINT_INDEX_BYTES = 2**27  # both as a file and unpacked
CHECKPOINT_ENTRIES = 500_000  # tensors and slices
TENSOR_SLICES = 10_000
METADATA_TEXT_BYTES = 2**16
METADATA_INTEGER_BITS = 64
LISTED_INDICES = 100_000_000  # that the ranges of one option may stand for
MADE_UP_VALUES = 2**28  # for one input
RUN_SECONDS = 600  # by default, for TensorFlow to load a model or to run it once
RULES = 10_000  # of each kind
PATTERN_BYTES = 10_000
PATTERN_PARTS = 150
PATTERN_STEPS = 100_000  # matching steps at one node
PATTERN_MEAN_STEPS = 1000  # for each node that a search tries, beyond those

_MOST_BYTES_PER_CHARACTER = 4  # in UTF-8


def exceeded(message: str, *nodes: str, advice: Advice | None = None) -> StoreError:
    """Return the error for input that is past a limit."""
    return StoreError.of("limit", message, *nodes, advice=advice)


def text_problem(text: object, most: int | None = NAME_BYTES) -> str | None:
    """Return a clause that says why some engine could not store `text` in `most` bytes, or None if all can."""
    if not isinstance(text, str):
        return f"is {type(text).__name__}, not text"
    if "\0" in text:
        return "holds a NUL character"
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        return "is not valid Unicode"
    if most is not None and size > most:
        return f"is {size:,} bytes long, and the limit is {most:,}"
    return None


def checked_text(text: str, what: str, most: int | None = NAME_BYTES) -> str:
    """Return `text`, or raise if it cannot be stored. `what` names it in the message."""
    is_short_ascii = type(text) is str and text.isascii() and len(text) <= NAME_BYTES and "\0" not in text
    problem = None if is_short_ascii else text_problem(text, most)
    if problem:
        raise exceeded(f"the {what} {text!r:.80} {problem}")
    return text


def are_short(texts: list[str]) -> bool:
    """Return whether all the texts are sure to be within the limit on a name, whatever their characters are."""
    return max(map(len, texts), default=0) * _MOST_BYTES_PER_CHARACTER <= NAME_BYTES


def check_texts(texts: list[str], what: str) -> None:
    """Raise if any of the texts is too long or holds a NUL. A million good names pass with no loop in Python."""
    if not are_short(texts) or "\0" in "".join(texts):
        for text in texts:
            checked_text(text, what)
