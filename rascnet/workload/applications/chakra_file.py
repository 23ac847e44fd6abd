"""Decode the records of a Chakra execution trace with the protobuf runtime.

Only the fields that a replay needs are declared, so that no schema file or protoc is required.
"""

import functools
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rascnet.errors import InputError
from rascnet.memory import require_memory

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_CHUNK_BYTES = 1 << 24
_MEMORY_PER_FILE_BYTE = 32
"""A dependency takes as little as one byte in the file, and 16 bytes in each copy of the graph."""
_VALUE_TYPES = (
    *("double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64"),
    *("fixed32", "fixed64", "sfixed32", "sfixed64", "bool"),
)
_MESSAGES = {
    "BoolList": [(1, "values", "repeated bool")],
    "Attribute": [
        (1, "name", "bytes"),
        *((3 + 2 * index, f"{name}_value", name) for index, name in enumerate(_VALUE_TYPES)),
        (28, "bool_list", "BoolList"),
        (29, "string_value", "bytes"),
    ],
    "Inputs": [(1, "values", "bytes")],
    "Node": [
        (1, "id", "uint64"),
        (2, "name", "bytes"),
        (3, "type", "uint64"),
        (4, "ctrl_deps", "repeated uint64"),
        (5, "data_deps", "repeated uint64"),
        (6, "start_time_micros", "uint64"),
        (7, "duration_micros", "uint64"),
        (8, "inputs", "Inputs"),
        (10, "attributes", "repeated Attribute"),
    ],
}
"""Each field's number, name and type. Strings are bytes, so that invalid UTF-8 is no error."""
_VARINT_FIELDS = ("id", "type", "start_time_micros", "duration_micros")


@functools.cache
def get_node_class() -> Any:
    """Return the protobuf class of a node. It uses proto2, whose fields record their presence."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    schema = descriptor_pb2.FileDescriptorProto(name="chakra.proto")
    for message_name, fields in _MESSAGES.items():
        message = schema.message_type.add(name=message_name)
        for number, name, declaration in fields:
            field, type_name = message.field.add(name=name, number=number), declaration.split()[-1]
            field.label = field.LABEL_REPEATED if " " in declaration else field.LABEL_OPTIONAL
            if type_name in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Node"))


def _require_reading_memory(path: Path, size_bytes: int) -> None:
    require_memory(size_bytes * _MEMORY_PER_FILE_BYTE, f"{path}: reading the file", InputError)


def decompress_file(path: Path, contents: bytes, max_bytes: int) -> bytes:
    """Return `contents`, decompressed if it is gzip data of at most `max_bytes`."""
    if not contents.startswith(_GZIP_MAGIC):
        return contents
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(contents)) as file:
            size_bytes = 0
            while chunk := file.read(_GZIP_CHUNK_BYTES):  # Measure it before allocating anything.
                if (size_bytes := size_bytes + len(chunk)) > max_bytes:
                    raise InputError(
                        "the trace expands to more than the maximum of 2GiB", path=path
                    )
                _require_reading_memory(path, size_bytes)
        return gzip.decompress(contents)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is invalid: {error}", path=path) from None


def iterate_nodes(path: Path, contents: bytes) -> Iterator[tuple[int, Any]]:
    """Yield each node with its record number, counted from 1. A metadata record is skipped."""
    from google.protobuf.message import DecodeError
    from google.protobuf.proto import parse_length_prefixed

    if not contents:
        raise InputError("the file is empty", path=path)
    if path.suffix == ".eg":
        raise InputError("schema 0.0.1 is not supported. Convert it to a .et file", path=path)
    _require_reading_memory(path, len(contents))
    node_class, stream, record = get_node_class(), io.BytesIO(contents), 0
    while (offset := stream.tell()) < len(contents):
        record += 1
        try:
            node = parse_length_prefixed(node_class, stream)
        except (DecodeError, ValueError, OverflowError):
            raise InputError(
                f"the record at byte {offset:,} is truncated, or is not a Chakra node of schema "
                "0.0.4 or later",
                path=path,
                line=record,
            ) from None
        if record > 1 or any(map(node.HasField, _VARINT_FIELDS)):
            yield record, node


def get_attributes(node: Any, names: frozenset[bytes]) -> dict[str, Any]:
    """Return the values of the attributes of `node` that are in `names`, whatever their types."""
    values = {}
    for attribute in node.attributes:
        if attribute.name in names:
            _, *fields = attribute.ListFields()
            values[attribute.name.decode()] = fields[0][1] if fields else None
    return values
