"""The bounds on what a store accepts. They are the same on every engine, and docs/formats.md lists them."""

from gstore.errors import StoreError

NAME_BYTES = 2000  # PostgreSQL cannot index much more
WAIT_SECONDS = 2_000_000  # the engines count milliseconds in 32 bits, so a longer time limit is cut to this
PORT = 2**31 - 1
OUTPUTS = 10_000_000  # that are listed for one node
MESSAGE_BYTES = 2**31 - 1  # where protobuf's C++ readers stop
ATTRIBUTE_DEPTH = 20  # function references inside function references; protobuf gives up at about 30
EXPANDED_TENSOR_BYTES = 2**31  # a tensor may store one value and claim any shape


def exceeded(message: str, *nodes: str) -> StoreError:
    return StoreError.of("limit", message, *nodes)


def text_problem(text: object, most: int | None = NAME_BYTES) -> str | None:
    """Why no engine may store `text`, or None if all can."""
    if not isinstance(text, str):
        return f"is {type(text).__name__}, not text"
    if "\0" in text:
        return "holds a NUL character"
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        return "is not valid Unicode"
    return f"is {size:,} bytes long, and the limit is {most:,}" if most is not None and size > most else None


def checked_text(text: str, what: str, most: int | None = NAME_BYTES) -> str:
    if problem := text_problem(text, most):
        raise exceeded(f"the {what} {text!r:.80} {problem}")
    return text


def check_texts(texts: list[str], what: str) -> None:
    """Like `checked_text`, at C speed for the million names that are all fine."""
    if max(map(len, texts), default=0) > NAME_BYTES // 4 or "\0" in "".join(texts):
        for text in texts:
            checked_text(text, what)
