"""Arrays in NumPy's .npy and .npz files. Nothing is ever pickled or unpickled."""

import io
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gstore.core.blobs import CHUNK_BYTES
from gstore.core.elements import widened
from gstore.core.errors import Advice, FormatError
from gstore.formats import sources, targets
from gstore.formats.streams import Sink

ArrayReaders = Mapping[str, Callable[[], NDArray[Any]]]  # for each array's name, a function that reads it

NPZ_MAGIC = b"PK"
_LARGEST_SIZE = 2**63 - 1


def read_npy(source: sources.Source) -> NDArray[Any]:
    """Read the array in a .npy file, refusing pickled objects and a damaged header."""
    with sources.reading(source) as opened:
        if not opened.head.startswith(np.lib.format.MAGIC_PREFIX):
            raise FormatError.of("bad_file", "this is not a .npy file", advice=Advice("write one with numpy.save()"))
        try:
            _check_header(opened)
            array: NDArray[Any] = np.lib.format.read_array(opened.stream, allow_pickle=False)
        except (ValueError, OverflowError, MemoryError) as error:
            raise FormatError.of("bad_file", f"the array cannot be read: {error}") from None
    return array


def read_npz(source: sources.Source) -> dict[str, NDArray[Any]]:
    """Read the arrays in a .npz file, by name. Together they may take what one message may."""
    with sources.reading(source) as opened:
        if not opened.head.startswith(NPZ_MAGIC):
            raise FormatError.of("bad_file", "this is not a .npz file", advice=Advice("write one with numpy.savez()"))
        data = opened.read()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            sources.check_size(sum(member.file_size for member in archive.infolist()))
            return {name.removesuffix(".npy"): read_npy(archive.read(name)) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise FormatError.of("bad_file", f"the .npz file cannot be read: {error}") from None


def _check_header(opened: sources.Opened) -> None:
    """Raise ValueError unless the file holds the array that its header describes. NumPy would allocate it first."""
    head = io.BytesIO(opened.head)
    is_version_1 = np.lib.format.read_magic(head) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    try:
        shape, _, dtype = read_header(head)
    except Exception:  # NumPy evaluates the header as a Python literal, and a bad one raises nearly anything
        raise ValueError("its header is damaged") from None
    if not all(type(size) is int and 0 <= size <= _LARGEST_SIZE for size in shape):
        raise ValueError("its header gives a shape that no array can have")
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects; save an array of numbers or of strings")
    if dtype.itemsize == 0:
        raise ValueError("its header gives a type whose elements have no bytes")
    held_bytes = opened.stream.seek(0, io.SEEK_END) - head.tell()
    opened.stream.seek(0)
    if math.prod(shape) * dtype.itemsize > held_bytes:
        raise ValueError(f"it is cut off, since {held_bytes:,} bytes are too few for the shape {shape!s:.80}")


def write(destination: str | os.PathLike[str], arrays: ArrayReaders) -> None:
    """Write arrays to a .npz file, or one array to a .npy file.

    The file is written whole or not at all, with one array in memory at a time.
    """
    path = targets.destination_of(destination)
    if path.suffix == ".npz":
        targets.write_file(path, _npz(arrays))
    elif path.suffix != ".npy":
        advice = Advice("end the name in .npz, or for one variable in .npy")
        raise FormatError.of("bad_format", f"{path.name!r} does not name a NumPy file", advice=advice)
    elif len(arrays) != 1:
        advice = Advice("name one variable, or end the file's name in .npz")
        raise FormatError.of("bad_format", f"a .npy file holds one array, not {len(arrays):,}", advice=advice)
    else:
        [(name, read)] = arrays.items()
        targets.write_file(path, _npy(name, read()))


def _npy(name: str, array: NDArray[Any]) -> Iterator[bytes]:
    """Yield the chunks of a .npy file that holds the array. `name` is only for errors."""
    plain = _fixed_width(name, array) if array.dtype == object else widened(array)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(plain))
    yield header.getvalue()
    data = plain.reshape(-1).view(np.uint8)
    for start in range(0, len(data), CHUNK_BYTES):
        yield data[start : start + CHUNK_BYTES].tobytes()


def _fixed_width(name: str, strings: NDArray[Any]) -> NDArray[Any]:
    """Convert an array of bytes objects to fixed-width strings. Raises if one would lose a trailing NUL."""
    if any(string.endswith(b"\0") for string in strings.flat):
        problem = f"a string of {name!r} ends in a NUL, which NumPy's files would drop"
        raise FormatError.of("bad_tensor", problem, advice=Advice("read it with numpy.asarray(variable)"))
    return strings.astype(np.bytes_)


def _npz(arrays: ArrayReaders) -> Iterator[bytes]:
    """Yield the chunks of a .npz archive, reading each array only when it is reached."""
    sink = Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, read in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                for chunk in _npy(name, read()):
                    member.write(chunk)
                    yield from sink.take()
    yield from sink.take()
