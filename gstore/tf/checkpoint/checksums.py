"""The masked CRC-32C that protects each block of an index and each tensor."""

import google_crc32c

CHECKSUM_BYTES = 4
_ROTATION = 15
_MASK_DELTA = 0xA282EAD8
_ALL_BITS = 2**32 - 1
_ZEROS = bytes(64 * 1024)


class Checksum:
    """A running CRC-32C."""

    def __init__(self) -> None:
        self.crc = 0

    def add(self, data: bytes) -> None:
        """Add more bytes to the checksum."""
        self.crc = google_crc32c.extend(self.crc, data)

    def add_by_checksum(self, masked: int, size: int) -> None:
        """Add `size` bytes of which only the masked checksum is known.

        A CRC is linear: that of A + B is that of A, moved past as many zeros as B has bytes, XOR that of B.

        >>> running = Checksum()
        >>> running.add(b"1234")
        >>> running.add_by_checksum(checksum(b"56789"), 5)
        >>> running.masked == checksum(b"123456789")
        True
        """
        moved = self.crc ^ _ALL_BITS  # undoes the inversion that `extend` starts with
        for start in range(0, size, len(_ZEROS)):
            moved = google_crc32c.extend(moved, _ZEROS[: size - start])
        self.crc = moved ^ _ALL_BITS ^ _unmasked(masked)

    @property
    def masked(self) -> int:
        """The CRC so far, rotated and offset as a checkpoint stores it."""
        rotated = self.crc >> _ROTATION | self.crc << (32 - _ROTATION)
        return (rotated + _MASK_DELTA) % 2**32


def _unmasked(masked: int) -> int:
    """Return the plain CRC for a masked one."""
    rotated = (masked - _MASK_DELTA) % 2**32
    return (rotated << _ROTATION | rotated >> (32 - _ROTATION)) % 2**32


def checksum(*data: bytes) -> int:
    """Return the masked checksum of the joined byte strings.

    >>> hex(checksum(b"1234", b"56789"))
    '0xc78ab0e5'
    """
    running = Checksum()
    for each in data:
        running.add(each)
    return running.masked
