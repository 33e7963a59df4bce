"""Arrow IPC files (Feather v2), Arrow IPC streams and Feather v1 files.

pyarrow decompresses a whole record batch at once and doesn't expose its size beforehand, so
the size is read here from the FlatBuffers metadata (Arrow's File.fbs and Message.fbs).
"""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa
from pyarrow import feather

from vpp.tables import limits
from vpp.tables.columnar import SchemaSelection
from vpp.tables.columns import ColumnSpec, RawBatch

# Field indices in the FlatBuffers tables.
FOOTER_DICTIONARIES, FOOTER_RECORD_BATCHES = 2, 3
MESSAGE_HEADER = 2
DICTIONARY_BATCH_DATA = 1
RECORD_BATCH_BUFFERS, RECORD_BATCH_COMPRESSION = 2, 3

BLOCK_STRUCT = struct.Struct("<qi4xq")  # offset, metadata length, body length
BUFFER_STRUCT = struct.Struct("<qq")  # offset, length
FILE_TRAILER_BYTES = 10  # the footer's int32 length, then "ARROW1"


def read_arrow_file(path: Path, name: str, spec: ColumnSpec) -> Iterator[RawBatch]:
    """Yield the `spec` columns of the Arrow IPC file at `path`. Errors cite `name`."""
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        selection = SchemaSelection(reader.schema, name, spec)
        with pa.memory_map(str(path)) as mapped:
            _check_messages(_iterate_file_messages(mapped.read_buffer()), name)
        batches = map(reader.get_batch, range(reader.num_record_batches))
        yield from selection.convert_batches(batches)


def read_arrow_stream(path: Path, name: str, spec: ColumnSpec) -> Iterator[RawBatch]:
    """Yield the `spec` columns of the Arrow IPC stream at `path`. Errors cite `name`."""
    with pa.memory_map(str(path)) as mapped:
        _check_messages(pa.ipc.MessageReader.open_stream(mapped), name)
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_stream(file)
        yield from SchemaSelection(reader.schema, name, spec).convert_batches(reader)


def read_feather_v1(path: Path, name: str, spec: ColumnSpec) -> Iterator[RawBatch]:
    """Yield the `spec` columns of the Feather v1 file at `path`, which is never compressed."""
    table = feather.read_table(path, memory_map=True)
    yield from SchemaSelection(table.schema, name, spec).convert_batches(table.to_batches())


class _FlatBufferTable(NamedTuple):
    data: pa.Buffer
    offset: int

    @classmethod
    def from_pointer(cls, data: pa.Buffer, pointer_offset: int = 0) -> Self:
        return cls(data, pointer_offset + struct.unpack_from("<I", data, pointer_offset)[0])

    def get_child(self, field_index: int) -> Self | None:
        """Return the table or vector in field `field_index`, or None if it is absent."""
        vtable_offset = self.offset - struct.unpack_from("<i", self.data, self.offset)[0]
        slot = 4 + 2 * field_index
        if slot >= struct.unpack_from("<H", self.data, vtable_offset)[0]:
            return None
        field_offset = struct.unpack_from("<H", self.data, vtable_offset + slot)[0]
        return self.from_pointer(self.data, self.offset + field_offset) if field_offset else None

    def get_structs(self, field_index: int, layout: struct.Struct) -> list[tuple[int, ...]]:
        """Return the vector in field `field_index`, with each element unpacked by `layout`."""
        if (vector := self.get_child(field_index)) is None:
            return []
        count = struct.unpack_from("<I", self.data, vector.offset)[0]
        return list(layout.iter_unpack(self.data[vector.offset + 4 :][: count * layout.size]))


def _iterate_file_messages(data: pa.Buffer) -> Iterator[pa.Message]:
    footer_end = len(data) - FILE_TRAILER_BYTES
    footer_start = footer_end - struct.unpack_from("<i", data, footer_end)[0]
    footer = _FlatBufferTable.from_pointer(data, footer_start)
    for field_index in (FOOTER_DICTIONARIES, FOOTER_RECORD_BATCHES):
        for offset, *_ in footer.get_structs(field_index, BLOCK_STRUCT):
            yield pa.ipc.read_message(data[offset:])


def _check_messages(messages: Iterable[pa.Message], name: str) -> None:
    """Check the expansion of each record batch together with the dictionaries before it."""
    dictionary_compressed = dictionary_expanded = 0
    try:
        for message in messages:
            if message.type not in ("dictionary", "record batch") or not message.body:
                continue
            compressed = dictionary_compressed + len(message.body)
            expanded = dictionary_expanded + _get_expanded_size(message)
            threshold = limits.ARROW_EXPANSION_THRESHOLD_BYTES
            limits.check_expansion(compressed, expanded, threshold, f"{name}: a record batch")
            if message.type == "dictionary":
                dictionary_compressed, dictionary_expanded = compressed, expanded
    except struct.error as error:
        raise pa.ArrowInvalid("A buffer lies outside its Arrow IPC message.") from error


def _get_expanded_size(message: pa.Message) -> int:
    batch = _FlatBufferTable.from_pointer(message.metadata).get_child(MESSAGE_HEADER)
    if batch and message.type == "dictionary":
        batch = batch.get_child(DICTIONARY_BATCH_DATA)
    if not batch or not batch.get_child(RECORD_BATCH_COMPRESSION):
        return len(message.body)
    # A compressed buffer starts with its uncompressed length, or -1 if it is stored as it is.
    return sum(
        max(length, struct.unpack_from("<q", message.body, offset)[0])
        for offset, length in batch.get_structs(RECORD_BATCH_BUFFERS, BUFFER_STRUCT)
        if length
    )
