"""Small files that expand to gigabytes are rejected before they are expanded."""

import bz2
import gzip
import lzma
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from vpp.errors import InputError
from vpp.tables import (
    consume_shards,
    delimited,
    extract_competition_files,
    limits,
    read_breaths,
    read_predictions,
)

HEADER = b"id,breath_id,R,C,time_step,u_in,u_out,pressure,note\n"
ROW = b"1,1,5,10,0,0,0,6,"
MEGABYTE = 1_000_000
COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.fixture
def assert_rejected(valid_breaths):
    """Return a function that asserts that every reader rejects a path with a given message."""

    def assert_error(path, message):
        for read in (
            read_breaths,
            lambda path: consume_shards(path, list),
            lambda path: read_predictions(
                path, valid_breaths, name="predictions", breaths_name="truth"
            ),
        ):
            with pytest.raises(InputError, match=message):
                read(path)

    return assert_error


def write_ten_gigabytes(path, pattern, compress=gzip.compress):
    """Write HEADER and then `pattern` repeatedly, as concatenated compressed streams."""
    path.write_bytes(compress(HEADER) + compress(pattern * (MEGABYTE // len(pattern))) * 10_000)


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_blank_lines_are_limited_in_every_codec(codec, tmp_path):
    write_ten_gigabytes(tmp_path / "table", b"\n", COMPRESSORS[codec])
    with pytest.raises(InputError, match="blank rows"):
        read_breaths(tmp_path / "table")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (b" \n", "blank rows"),
        (b",,,,,,,,\n", "blank rows"),
        (b"7", "line is longer than"),
        (b" " * 500_000 + b"\n", "bytes per row"),
        (ROW + b"x" * 500_000 + b"\n", "bytes per row|repeated"),
        (ROW + b"\n" + b"2,2,5,10,0,0,0,6,\n", "repeated"),
    ],
    ids=[
        "spaces",
        "separators",
        "unterminated line",
        "long blank lines",
        "long cells",
        "repeated rows",
    ],
)
def test_repetitive_text_is_rejected(pattern, message, tmp_path, assert_rejected, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BLANK_ROWS", 10_000)
    monkeypatch.setattr(limits, "BASE_DECODED_BYTES", MEGABYTE)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50_000)
    write_ten_gigabytes(tmp_path / "table", pattern)
    assert_rejected(tmp_path / "table", message)


def test_blank_row_limit_grows_with_data_rows(
    frame, valid_breaths, tmp_path, assert_breaths_equal, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_BLANK_ROWS", 10)
    frame.to_csv(tmp_path / "table.csv", lineterminator="\r\r\n")
    assert_breaths_equal(read_breaths(tmp_path / "table.csv"), valid_breaths)


def test_zip_member_expansion_is_limited(tmp_path):
    with ZipFile(tmp_path / "data.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("train.csv", HEADER + b"\n" * 40 * MEGABYTE)
    with pytest.raises(InputError, match="expands from"):
        read_breaths(tmp_path / "data.zip")
    with pytest.raises(InputError, match="expands from"):
        extract_competition_files(tmp_path / "data.zip", tmp_path / "extracted")
    assert not (tmp_path / "extracted").exists()


def create_table(row_count, pressure):
    """Return a table with constant inputs and the given `pressure` array."""
    inputs = {"breath_id": 1, "R": 5, "C": 10, "time_step": 0, "u_in": 0, "u_out": 0, "id": 1}
    columns = {name: np.full(row_count, value, np.int8) for name, value in inputs.items()}
    return pa.table({**columns, "pressure": pressure})


@pytest.mark.parametrize(
    "write",
    [
        lambda table, path: pq.write_table(table, path, compression="zstd", store_schema=False),
        lambda table, path: feather.write_feather(table, path, compression="zstd"),
    ],
    ids=["parquet", "feather"],
)
def test_repeated_long_cell_is_rejected(write, tmp_path, assert_rejected):
    cells = pa.DictionaryArray.from_arrays(np.zeros(1500, np.int32), ["7" * MEGABYTE])
    write(create_table(len(cells), cells), tmp_path / "table")
    assert_rejected(tmp_path / "table", "column pressure, row 1: .* 1,000,000 bytes")


def test_parquet_column_size_is_limited(tmp_path, assert_rejected):
    table = create_table(40, ["7" * MEGABYTE] * 40)
    pq.write_table(table, tmp_path / "table", compression="zstd", use_dictionary=False)
    assert_rejected(tmp_path / "table", "column pressure.*40 rows")


def test_string_view_cell_length_is_limited(tmp_path, assert_rejected):
    cells = pa.array(["7", "7" * MEGABYTE], pa.string_view())
    feather.write_feather(create_table(2, cells), tmp_path / "table")
    assert_rejected(tmp_path / "table", "column pressure, row 2: .* 1,000,000 bytes")


@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("in_dictionary", [False, True])
def test_arrow_batch_expansion_is_limited(
    open_writer, in_dictionary, tmp_path, assert_rejected, monkeypatch
):
    monkeypatch.setattr(limits, "ARROW_EXPANSION_THRESHOLD_BYTES", MEGABYTE)
    cells = pa.array(["7" * 2 * MEGABYTE])
    table = create_table(1, cells.dictionary_encode() if in_dictionary else cells)
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with open_writer(tmp_path / "table", table.schema, options=options) as writer:
        writer.write_table(table)
    assert_rejected(tmp_path / "table", "expands from")


@pytest.mark.parametrize("cell", ["XFD1048576", "Z1048576", "XFD5000"])
def test_distant_workbook_cell_is_rejected(cell, frame, tmp_path, assert_rejected):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as workbook:
        frame[:80].to_excel(workbook)
        workbook.sheets["Sheet1"].write(cell, 1)
    assert_rejected(tmp_path / "table.xlsx", f"A1:{cell}")


def test_distant_formatting_without_value_is_accepted(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as workbook:
        frame[:80].to_excel(workbook)
        bold = workbook.book.add_format({"bold": True})
        workbook.sheets["Sheet1"].write_blank("XFD1048576", None, bold)
    assert len(read_breaths(tmp_path / "table.xlsx")) == 1


def test_repeated_shared_string_is_rejected(tmp_path, assert_rejected):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as workbook:
        workbook.book.add_worksheet().write_column(0, 0, ["short", *["7" * 32_000] * 5000])
    assert_rejected(tmp_path / "table.xlsx", "160 MB of text")
