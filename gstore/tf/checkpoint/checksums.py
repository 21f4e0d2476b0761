"""The masked CRC-32C that guards each block of an index and each tensor."""

import google_crc32c

_ROTATION = 15
_MASK_DELTA = 0xA282EAD8


class Damage(Exception):
    """Bytes are not what a checkpoint should hold. The message is a clause that says why."""


class Checksum:
    def __init__(self) -> None:
        self._crc = 0

    def add(self, data: bytes) -> None:
        self._crc = google_crc32c.extend(self._crc, data)

    @property
    def masked(self) -> int:
        rotated = self._crc >> _ROTATION | self._crc << (32 - _ROTATION)
        return (rotated + _MASK_DELTA) % 2**32


def checksum(*data: bytes) -> int:
    """The masked checksum of some bytes, one after another.

    >>> hex(checksum(b"1234", b"56789"))
    '0xc78ab0e5'
    """
    running = Checksum()
    for each in data:
        running.add(each)
    return running.masked
