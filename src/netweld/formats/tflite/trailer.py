"""The bytes after a model, which are usually a zip of label files."""

import struct

from netweld.errors import ModelError

_END_MAGIC, _ENTRY_MAGIC = b"PK\x05\x06", b"PK\x01\x02"
_END = struct.Struct("<12xIIH")
"""The directory's size and position, and the comment's length."""
_ENTRY = struct.Struct("<28xHHH8xI")
"""The lengths of the name, the extra field and the comment, and the member's position."""


def find_trailer(data: bytes, model_end: int) -> tuple[bytes, int]:
    """What follows the model and its padding, and where it starts."""
    trailer = data[model_end:].lstrip(b"\0")
    if trailer and b"PK".startswith(trailer[:2]) and _end_record(trailer) is None:
        raise ModelError("the file is truncated: the zip appended to the model is incomplete")
    return trailer, len(data) - len(trailer)


def move_trailer(trailer: bytes, old_position: int, new_position: int) -> bytes:
    """The trailer for a new position: an appended zip counts its offsets from the file's start."""
    end = _end_record(trailer)
    if end is None:
        return trailer
    directory_size, directory_position, _ = _END.unpack_from(trailer, end)
    entry = end - directory_size
    if entry < 0 or directory_position != old_position + entry:
        return trailer  # A zip that was merely concatenated counts from its own start.
    moved = bytearray(trailer)
    struct.pack_into("<I", moved, end + 16, new_position + entry)
    while entry + _ENTRY.size <= end and trailer.startswith(_ENTRY_MAGIC, entry):
        *lengths, position = _ENTRY.unpack_from(trailer, entry)
        moved_position = (position - old_position + new_position) % 2**32
        struct.pack_into("<I", moved, entry + _ENTRY.size - 4, moved_position)
        entry += _ENTRY.size + sum(lengths)
    return bytes(moved)


def _end_record(trailer: bytes) -> int | None:
    end = trailer.rfind(_END_MAGIC)
    if end < 0 or end + _END.size > len(trailer):
        return None
    comment_length = _END.unpack_from(trailer, end)[2]
    return end if end + _END.size + comment_length <= len(trailer) else None
