"""Tables with named, typed columns: Parquet files, DataFrames and Arrow record batches."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vpp.errors import InputError
from vpp.tables import limits
from vpp.tables.columns import ColumnSpec, RawBatch, TableMetadata, sanitize_text

if TYPE_CHECKING:
    import pandas as pd

BATCH_ROWS = 65_536
DELTA_ENCODED_BATCH_ROWS = 512
VARIABLE_WIDTH_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
VIEW_TYPES = (pa.string_view(), pa.binary_view())


class SchemaSelection:
    """The `spec` columns of an Arrow `schema`, in the table called `name`."""

    def __init__(self, schema: pa.Schema, name: str, spec: ColumnSpec) -> None:
        # pandas stores an evenly spaced index, such as `id`, only as a range in the metadata.
        self.ranges = {
            index["name"]: index
            for index in (schema.pandas_metadata or {}).get("index_columns", [])
            if isinstance(index, dict) and index["name"] and index["name"] not in schema.names
        }
        header = [*schema.names, *self.ranges]
        self.metadata = TableMetadata(name, header)
        indices = spec.locate_columns(header, name)
        self.labels = {column: header[index] for column, index in indices.items()}
        self.field_names = [label for label in self.labels.values() if label not in self.ranges]
        for label in self.field_names:
            _check_scalar_type(schema.field(label).type, label, name)

    def convert_batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[RawBatch]:
        """Yield the selected columns of `batches`, in at most BATCH_ROWS rows at a time."""
        row_count = 0
        for batch in batches:
            byte_count = batch.get_total_buffer_size()
            for start in range(0, len(batch), BATCH_ROWS):
                part = batch.slice(start, BATCH_ROWS)
                row_indices = row_count + np.arange(len(part))
                columns = {
                    column: self._get_cells(part, column, row_indices) for column in self.labels
                }
                part_bytes = byte_count * len(part) // len(batch)
                yield RawBatch(self.metadata, row_indices + 1, columns, byte_count=part_bytes)
                row_count += len(part)

    def _get_cells(self, batch: pa.RecordBatch, column: str, row_indices: np.ndarray) -> pa.Array:
        label = self.labels[column]
        if label in self.ranges:
            return pa.array(self.ranges[label]["start"] + self.ranges[label]["step"] * row_indices)
        return _decode_cells(batch[label], self.metadata, column, row_indices + 1)


def read_parquet(path: Path, name: str, spec: ColumnSpec) -> Iterator[RawBatch]:
    """Yield the `spec` columns of the Parquet file at `path`. Errors cite `name`."""
    with pq.ParquetFile(path) as file:
        metadata = file.metadata
        limits.check_row_count(metadata.num_rows, name)
        selection = SchemaSelection(file.schema_arrow, name, spec)
    text_columns, delta_columns = set(), set()
    for chunk in _iterate_column_chunks(metadata, selection.field_names):
        _check_chunk_size(chunk, name)
        if chunk.physical_type == "BYTE_ARRAY":
            text_columns.add(chunk.path_in_schema)
            if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                delta_columns.add(chunk.path_in_schema)
    # A dictionary holds a repeated cell once. Arrow can't read delta encodings as one, so
    # small batches bound their memory instead.
    batch_rows = DELTA_ENCODED_BATCH_ROWS if delta_columns else BATCH_ROWS
    dictionary_columns = sorted(text_columns - delta_columns)
    with pq.ParquetFile(
        path, metadata=metadata, pre_buffer=False, read_dictionary=dictionary_columns
    ) as file:
        batches = file.iter_batches(batch_rows, columns=selection.field_names, use_threads=False)
        yield from selection.convert_batches(batches)


def read_frame(frame: "pd.DataFrame", name: str, spec: ColumnSpec) -> RawBatch:
    """Return the `spec` columns of `frame`, including index levels. Errors cite `name`."""
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    header = [*frame.columns, *levels]
    metadata, row_numbers = TableMetadata(name, header), np.arange(1, len(frame) + 1)
    columns = {}
    for column, index in spec.locate_columns(header, name).items():
        label = header[index]
        values = frame.index.get_level_values(label) if label in levels else frame[label]
        if values.dtype == object:
            if isinstance(next(iter(values), None), list | tuple | np.ndarray):
                raise _create_type_error("list", column, name)
            values = values.astype("string")  # Arrow accepts mixed types only as text
        cells = pa.array(values)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        _check_scalar_type(cells.type, column, name)
        columns[column] = _decode_cells(cells, metadata, column, row_numbers)
    return RawBatch(metadata, row_numbers, columns)


def _iterate_column_chunks(
    metadata: pq.FileMetaData, field_names: list[str]
) -> Iterator[pq.ColumnChunkMetaData]:
    indices = [i for i in range(metadata.num_columns) if metadata.schema[i].path in field_names]
    for group_index in range(metadata.num_row_groups):
        yield from map(metadata.row_group(group_index).column, indices)


def _check_chunk_size(chunk: pq.ColumnChunkMetaData, name: str) -> None:
    max_bytes = limits.BASE_DECODED_BYTES + limits.MAX_CELL_BYTES * chunk.num_values
    if chunk.total_uncompressed_size > max_bytes:
        raise InputError(
            f"{name}, column {sanitize_text(chunk.path_in_schema)}: expected numbers of at most "
            f"{limits.MAX_CELL_BYTES} bytes, found {chunk.total_uncompressed_size:,} bytes in "
            f"{chunk.num_values:,} rows."
        )


def _check_scalar_type(data_type: pa.DataType, column: str, name: str) -> None:
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    data_type = getattr(data_type, "storage_type", data_type)
    if data_type.num_fields or pa.types.is_fixed_size_binary(data_type):
        raise _create_type_error(str(data_type), column, name)


def _create_type_error(type_name: str, column: str, name: str) -> InputError:
    return InputError(
        f"{name}, column {sanitize_text(column)}: expected one number in each row, found the type "
        f"{sanitize_text(type_name, 60)}. If each row is a breath, convert the table to one row "
        "per time step, for example with DataFrame.explode."
    )


def _decode_cells(
    cells: pa.Array, metadata: TableMetadata, column: str, row_numbers: np.ndarray
) -> pa.Array:
    """Return `cells` without dictionary or view encoding, which can share one very long value."""
    lengths = _get_byte_lengths(cells)
    if lengths is None:
        return cells
    if (is_too_long := lengths > limits.MAX_CELL_BYTES).any():
        index = int(is_too_long.argmax())
        reason = (
            f"expected a number of at most {limits.MAX_CELL_BYTES} bytes, "
            f"found {lengths[index]:,} bytes"
        )
        raise metadata.create_error(column, int(row_numbers[index]), reason)
    if pa.types.is_dictionary(cells.type):
        return cells.dictionary.cast(pa.string()).take(cells.indices)
    return cells.cast(pa.string())


def _get_byte_lengths(cells: pa.Array) -> np.ndarray | None:
    """Return the length of each of `cells`, with 0 for nulls, or None if they are not text."""
    if pa.types.is_dictionary(cells.type):
        if (value_lengths := _get_byte_lengths(cells.dictionary)) is None:
            return None
        lengths = pa.array(value_lengths).take(cells.indices)
    elif cells.type in VIEW_TYPES:
        # Arrow has no length kernel for views. Each is four int32 values, the first its length.
        views = np.frombuffer(cells.buffers()[1], np.int32, 4 * (cells.offset + len(cells)))
        lengths = pc.if_else(cells.is_valid(), views[4 * cells.offset :: 4], 0)
    elif cells.type in VARIABLE_WIDTH_TYPES:
        lengths = pc.binary_length(cells)
    else:
        return None
    return np.asarray(lengths.fill_null(0))
