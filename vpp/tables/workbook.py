"""Excel workbooks."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vpp.errors import InputError
from vpp.tables.columns import (
    HEADER_SEARCH_ROWS,
    ColumnSpec,
    RawBatch,
    TableMetadata,
    sanitize_text,
)


class _Sheet(NamedTuple):
    name: str
    text: pa.RecordBatch
    header_index: int
    header: list[object]


def read_workbook(path: Path, name: str, spec: ColumnSpec) -> Iterator[RawBatch]:
    """Yield the `spec` columns of the workbook at `path` as one batch. Errors cite `name`."""
    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        sheet = _select_sheet(workbook, name, spec)
        indices = spec.locate_columns(sheet.header, name)
        numbers = _load_sheet(workbook, sheet.name, "float")
    except fastexcel.FastExcelError as error:
        raise InputError(f"{name} can't be read as a workbook: {sanitize_text(error)}") from error
    header_line = sheet.header_index + 1
    columns = {
        column: _merge_cells(numbers[index][header_line:], sheet.text[index][header_line:])
        for column, index in indices.items()
    }
    metadata = TableMetadata(name, sheet.header, header_line)
    yield RawBatch(metadata, np.arange(len(sheet.text) - header_line) + 1, columns)


def _merge_cells(numbers: pa.Array, text: pa.Array) -> pa.Array:
    """Return `numbers`, which keep every digit, with `text` where a cell is not a number."""
    return pc.coalesce(numbers.cast(pa.string()), text) if numbers.null_count else numbers


def _load_sheet(
    workbook: fastexcel.ExcelReader, sheet_name: str, dtype: fastexcel.DType
) -> pa.RecordBatch:
    return workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype).to_arrow()


def _select_sheet(workbook: fastexcel.ExcelReader, name: str, spec: ColumnSpec) -> _Sheet:
    """Return the sheet of `workbook` whose header best matches `spec`."""
    sheets = []
    for sheet_name in workbook.sheet_names:
        text = _load_sheet(workbook, sheet_name, "string")
        if rows := [list(row.values()) for row in text.slice(0, HEADER_SEARCH_ROWS).to_pylist()]:
            header_index = spec.find_header_index(rows)
            sheets.append(_Sheet(sheet_name, text, header_index, rows[header_index]))
    if not sheets:
        raise spec.create_empty_table_error(name)
    candidates = [
        sheet.name for sheet in sheets if spec.count_matches(sheet.header) >= len(spec.required)
    ]
    if len(candidates) > 1:
        listing = sanitize_text(", ".join(candidates))
        raise InputError(f"{name} has a table on each of the sheets {listing}. Keep one.")
    return max(sheets, key=lambda sheet: spec.count_matches(sheet.header))
