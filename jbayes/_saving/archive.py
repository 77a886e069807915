"""A file that holds a JSON document and the arrays in it, written whole or not at all.

It is an uncompressed ZIP of two members, so that standard tools open it and each part has a
checksum. Reading parses JSON and copies numbers; it never takes more memory than a small multiple
of the file's real size.
"""

import errno
import functools
import json
import math
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jbayes._runtime.errors import InputError

DOCUMENT, NUMBERS = "jbayes.json", "numbers.bin"
# The first bytes of a ZIP file.
_SIGNATURE = b"PK\x03\x04"
# The byte at which the name of its first member starts.
_FIRST_NAME = 30
# An empty array takes no memory, and its other axes may exceed the size of the file by this much.
_LONGEST_EMPTY = 1 << 24
_TYPES = {
    np.dtype(code).name: np.dtype(f"<{code}")
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f8", "c8", "c16")
}

FilePath = str | os.PathLike[str]


class RefusedError(Exception):
    """A file is not damaged, but cannot be loaded, or not as it was asked for."""


class DamagedError(Exception):
    """What a file says does not add up. The reader turns this into an error that names the file."""


@functools.cache
def _name(dtype: np.dtype) -> str:
    return dtype.name  # which NumPy works out afresh each time, slowly


def _triangle(shape: tuple[int, ...], which: str) -> np.ndarray:
    """Which entries of a matrix are on its diagonal or to one side of it."""
    rows, columns = shape[-2:]
    return (
        np.tri(rows, columns, dtype=bool) if which == "lower" else ~np.tri(rows, columns, -1, bool)
    )


class _Packer:
    """Stands in for each array of a document, and collects their numbers."""

    def __init__(self) -> None:
        self.blocks: list[np.ndarray] = []
        self.length = 0

    def __call__(self, value: Any) -> Any:
        array = np.asarray(value)
        if (name := _name(array.dtype)) not in _TYPES:
            raise InputError(f"An array of {array.dtype} cannot be saved; make it float64.")
        if array.shape == () and name in ("bool", "float64") and math.isfinite(array):
            return array.item()
        entry = {"array": name, "shape": array.shape, "start": self.length}
        if array.ndim > 1 and 1 < min(array.shape[-2:]) >= max(array.shape[-2:]) / 2:
            for which in ("lower", "upper"):
                kept = _triangle(array.shape, which)
                if not array.any(where=~kept):
                    entry["triangle"], array = which, array[np.broadcast_to(kept, array.shape)]
                    break
        self.blocks.append(np.ascontiguousarray(array, _TYPES[name]).reshape(-1))
        self.length += array.nbytes
        return entry


class _Unpacker:
    """Puts the arrays back. No byte serves twice, so a small file cannot claim much memory."""

    def __init__(self, numbers: bytes) -> None:
        self.numbers, self.unused = numbers, len(numbers)

    def __call__(self, entry: dict[str, Any]) -> Any:
        if "array" not in entry:
            return entry
        dtype, shape, start = _TYPES[entry["array"]], tuple(entry["shape"]), entry["start"]
        if len(shape) > 32 or not all(isinstance(n, int) and n >= 0 for n in (start, *shape)):
            raise DamagedError("an array has an impossible shape or place")
        count, which = math.prod(shape), entry.get("triangle")
        if which is not None:
            rows, columns = shape[-2:] if which == "lower" else shape[:-3:-1]
            side = min(rows, columns)
            count = math.prod(shape[:-2]) * (side * (side + 1) // 2 + (rows - side) * side)
        self.unused -= count * dtype.itemsize
        # A triangle far from square, or an empty axis, could stand for any number of zeros.
        most = 4 * count or len(self.numbers) + _LONGEST_EMPTY
        if self.unused < 0 or math.prod(max(n, 1) for n in shape) > most:
            raise DamagedError(
                f"it claims an array of shape {shape}, but holds only {len(self.numbers):,} bytes"
            )
        stored = np.frombuffer(self.numbers, dtype, count, start)
        if which is None:
            return stored.astype(dtype.type).reshape(shape)
        array = np.zeros(shape, dtype.type)
        array[np.broadcast_to(_triangle(shape, which), shape)] = stored
        return array


def _write_members(file: BinaryIO, text: str, blocks: list[np.ndarray]) -> None:
    # A ZipInfo has a fixed date, so one model always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        member = zipfile.ZipInfo(NUMBERS)
        member.file_size = sum(block.nbytes for block in blocks)
        with archive.open(member, "w") as numbers:
            for block in blocks:
                numbers.write(block.view(np.uint8).data)
    file.flush()
    os.fsync(file.fileno())


def write(path: FilePath, version: int, document: dict[str, Any]) -> None:
    """Replace the file at `path` in one step. If anything fails, the old file stays whole."""
    packer = _Packer()
    header = {"format": "jbayes", "version": version}
    text = json.dumps(header | document, default=packer, allow_nan=False, separators=(",", ":"))
    target = Path(os.path.realpath(path))  # so that a link is followed, not replaced
    if (replaces := target.exists()) and not target.is_file():
        raise InputError(f"{os.fspath(path)!r} is a folder or a device; give the name of a file.")
    if replaces and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    draft = target.with_name(f".jbayes-{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if replaces:
                shutil.copymode(target, draft)
            _write_members(file, text, packer.blocks)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        if draft.exists():
            draft.unlink()


def _member(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1:
        raise DamagedError(f"{name} is compressed or encrypted, which jbayes never does")
    if max(member.file_size, member.compress_size) > most:
        raise DamagedError(f"it claims {member.file_size:,} bytes, but holds only {most:,}")
    return archive.read(member)


def _require_version(header: dict[str, Any], newest: int, name: str) -> None:
    version = header["version"]
    if header["format"] != "jbayes" or not isinstance(version, int) or version < 1:
        raise DamagedError("it does not say which version of the format it has")
    if version > newest:
        raise RefusedError(
            f"{name!r} has version {version} of the format, and this release of jbayes reads up to "
            f"version {newest}. Upgrade jbayes."
        )


def read(path: FilePath, newest: int) -> dict[str, Any]:
    """The document in a file, with its arrays, if its version is at most `newest`."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        head, size = file.read(_FIRST_NAME + len(DOCUMENT)), os.fstat(file.fileno()).st_size
        if not (
            _SIGNATURE.startswith(head[:4]) and DOCUMENT.encode().startswith(head[_FIRST_NAME:])
        ):
            raise RefusedError(f"{name!r} is not a saved jbayes model; load one that save wrote.")
        try:
            with zipfile.ZipFile(file) as archive:
                text = _member(archive, DOCUMENT, size)
                _require_version(json.loads(text), newest, name)
                return json.loads(text, object_hook=_Unpacker(_member(archive, NUMBERS, size)))
        except (zipfile.BadZipFile, EOFError, OSError, NotImplementedError) as error:
            raise DamagedError("it is truncated, or some of its bytes have changed") from error
