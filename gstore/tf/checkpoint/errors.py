"""The errors for a checkpoint or a tensor that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager

from gstore.core.errors import Fault, FormatError, NotFoundError

CHECKSUM_MISMATCH = "it does not match its checksum"


class Damage(Exception):
    """A checkpoint's bytes are not what they should be. The message is a clause that says why."""


class Unsupported(Damage):
    """A checkpoint may be whole, but is of a kind that gstore does not read."""


def fault(message: str, subject: str) -> Fault:
    """Return a fault of the kind "bad_checkpoint". `subject` is the file or the tensor concerned."""
    return Fault("bad_checkpoint", message, subject=subject)


def tensor_fault(key: str, damage: Damage) -> Fault:
    """Return the fault for a damaged tensor."""
    return fault(f"the checkpoint's tensor {key!r} cannot be read: {damage}", key)


@contextmanager
def reporting_damage(key: str) -> Iterator[None]:
    """Turn Damage in the block into a FormatError that names the tensor."""
    try:
        yield
    except Damage as damage:
        raise FormatError(tensor_fault(key, damage)) from None


@contextmanager
def suppress_unreadable() -> Iterator[None]:
    """Suppress the error for a tensor that is malformed or has expired, but not a failure of the store."""
    try:
        yield
    except FormatError:
        pass
    except NotFoundError as error:
        if error.kind != "expired":
            raise
