"""Cut the large tensors out of a model's bytes before they are parsed, since protobuf would copy each one twice.

Such a tensor's `raw_data` becomes external data in the model's own file. This knows only protobuf's framing: a field is
a varint of its number and wire type, then its value. Whatever it cannot follow is left for the parser to judge.
"""

from __future__ import annotations

from collections.abc import Iterator

from wgrt.frontend.protos import StringStringEntryProto, TensorProto
from wgrt.frontend.source import OWN

LARGE = 1024  # bytes
MAX_DEPTH = 100  # of messages, which is protobuf's own limit
_DELIMITED = 2

# The fields of onnx.proto that lead to a tensor, by message and number.
_INNER = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {TensorProto.RAW_DATA_FIELD_NUMBER: "data"},
}


def without_large_tensors(model: memoryview) -> bytes:
    return _slimmed(model, 0, len(model), "model", 0)


def _slimmed(data: memoryview, start: int, end: int, message: str, depth: int) -> bytes:
    parts: list[bytes | memoryview] = []
    copied, moved = start, b""
    for number, field, value, following in _large_fields(data, start, end):
        if (inner := _INNER[message].get(number)) is None or depth == MAX_DEPTH:
            continue
        parts.append(data[copied:field])
        copied = following
        if inner == "data":
            place = {"location": OWN, "offset": str(value), "length": str(following - value)}
            entries = [StringStringEntryProto(key=key, value=text) for key, text in place.items()]
            moved = TensorProto(data_location=TensorProto.EXTERNAL, external_data=entries).SerializeToString()
        else:
            slim = _slimmed(data, value, following, inner, depth + 1)
            parts += [_varint(number << 3 | _DELIMITED), _varint(len(slim)), slim]
    return b"".join([*parts, data[copied:end], moved])  # of two values of a field, the last counts


def _large_fields(data: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each, its number, where it starts, where its value starts, and where it ends."""
    while at < end:
        field = at
        tag, at = _read_varint(data, at, end)
        if tag & 7 in (0, _DELIMITED):
            length, at = _read_varint(data, at, end)
            length *= tag & 7 == _DELIMITED
        else:
            length = {1: 8, 5: 4}.get(tag & 7, end)
        if length >= LARGE and at + length <= end:
            yield tag >> 3, field, at, at + length
        at += length


def _read_varint(data: memoryview, at: int, end: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[at : min(at + 10, end)]):
        value |= (byte & 127) << 7 * shift
        if byte < 128:
            return value, at + shift + 1
    return 0, end + 1


def _varint(value: int) -> bytes:
    shifts = range(0, max(value.bit_length(), 1), 7)
    return bytes(value >> shift & 127 | 128 * (shift != shifts[-1]) for shift in shifts)
