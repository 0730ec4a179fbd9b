"""Protobuf's encoding as a list of pieces, so that weights need not enter a message."""

import onnx
import onnx_ir as ir

Piece = bytes | ir.TensorProtocol

_LENGTH_DELIMITED = 2


def size(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def field(number: int, content: list[Piece]) -> list[Piece]:
    """A field that holds bytes or a message."""
    return [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(size(content)), *content]


def spliced(
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto, name: str, encoded: list[Piece]
) -> list[Piece]:
    """The message with `encoded` for the named field, in protobuf's own order of fields."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    fields = message.ListFields()
    before = type(message)(**{f.name: value for f, value in fields if f.number < number})
    after = type(message)(**{f.name: value for f, value in fields if f.number > number})
    return [before.SerializeToString(), *encoded, after.SerializeToString()]


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])
