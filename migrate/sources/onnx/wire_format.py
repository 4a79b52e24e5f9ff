"""Reads an ONNX file but for its large tensors, which are left where they are, as if they were external data."""

import mmap
from pathlib import Path

import onnx

_LEFT_FROM = 1 << 10
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_CHILDREN = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
"""By field number in onnx.proto."""
_RAW_FIELDS = (4, 9)
"""A tensor's float_data, which is packed, and its raw_data."""


def load_outline(path: Path) -> onnx.ModelProto:
    """Raises whatever a damaged file causes."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return onnx.ModelProto.FromString(_outline(content, 0, len(content), "model", path.name))


def _outline(content: mmap.mmap, position: int, end: int, kind: str, location: str) -> bytes:
    parts, raw = [], []
    while position < end:
        field_start = position
        tag, position = _read_varint(content, position)
        number, wire_type, length = tag >> 3, tag & 7, 0
        if wire_type in _FIXED_BYTES:
            position += _FIXED_BYTES[wire_type]
        elif wire_type in (0, _LENGTH_DELIMITED):
            value, position = _read_varint(content, position)
            length = value if wire_type else 0
        else:
            raise ValueError(f"byte {field_start:,} starts no field")
        start, position = position, position + length
        if position > end:
            raise ValueError("it ends in the middle of a field")
        if length >= _LEFT_FROM and (child := _CHILDREN.get(kind, {}).get(number)):
            inner = _outline(content, start, position, child, location)
            parts += [_varint(tag), _varint(len(inner)), inner]
        elif length >= _LEFT_FROM and kind == "tensor" and number in _RAW_FIELDS:
            raw.append((start, length))
        else:
            parts.append(content[field_start:position])
    if len(raw) > 1:
        raise ValueError("a tensor has its values twice")
    for start, length in raw:
        reference = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
        for key, text in ("location", location), ("offset", str(start)), ("length", str(length)):
            reference.external_data.add(key=key, value=text)
        parts.append(reference.SerializeToString())
    return b"".join(parts)


def _read_varint(content: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(content[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("it ends in the middle of a number")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
