"""Read the architecture name from a GGUF file's metadata.

`gguf.GGUFReader` parses the whole vocabulary, which takes seconds and 600 MB for granite.
Format: https://github.com/ggml-org/ggml/blob/master/docs/gguf.md
"""

import mmap
from contextlib import suppress
from pathlib import Path

MAGIC = b"GGUF"
ARCHITECTURE_KEY = b"general.architecture"
STRING_TYPE = 8
ARRAY_TYPE = 9
BYTE_COUNT_BY_SCALAR_TYPE = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}


def read_architecture(path: Path) -> str | None:
    """Return the value of `general.architecture`, or None if `path` lacks it or is not valid GGUF."""
    with (
        suppress(ValueError, KeyError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        if data.read(len(MAGIC)) != MAGIC:
            return None
        _read_bytes(data, 4 + 8)  # The version and the tensor count.
        for _entry_index in range(_read_integer(data, 8)):
            key = _read_string(data)
            value_type = _read_integer(data, 4)
            if key == ARCHITECTURE_KEY and value_type == STRING_TYPE:
                return _read_string(data).decode()
            _skip_value(data, value_type)
    return None


def _skip_value(data: mmap.mmap, value_type: int) -> None:
    item_count = 1
    if value_type == ARRAY_TYPE:
        value_type = _read_integer(data, 4)
        item_count = _read_integer(data, 8)
    if value_type == STRING_TYPE:
        for _item_index in range(item_count):
            _read_string(data)
    else:
        _read_bytes(data, item_count * BYTE_COUNT_BY_SCALAR_TYPE[value_type])


def _read_string(data: mmap.mmap) -> bytes:
    return _read_bytes(data, _read_integer(data, 8))


def _read_integer(data: mmap.mmap, byte_count: int) -> int:
    return int.from_bytes(_read_bytes(data, byte_count), "little")


def _read_bytes(data: mmap.mmap, byte_count: int) -> bytes:
    if data.tell() + byte_count > len(data):
        raise ValueError(f"byte_count={byte_count} exceeds the rest of the file")
    return data.read(byte_count)
