"""Format detection by magic bytes, since file suffixes are unreliable."""

import csv
import lzma
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vpp.errors import InputError
from vpp.tables import limits
from vpp.tables.archives import extract_member, list_files, open_archive
from vpp.tables.arrow_ipc import read_arrow_file, read_arrow_stream, read_feather_v1
from vpp.tables.columnar import read_parquet
from vpp.tables.columns import ColumnSpec, RawBatch, sanitize_text
from vpp.tables.delimited import read_delimited
from vpp.tables.validation import get_empty_mask
from vpp.tables.workbook_limits import check_workbook_size

PARQUET_MAGIC, ARROW_FILE_MAGIC = b"PAR1", b"ARROW1"
ZIP_MAGIC, XZ_MAGIC, XLS_MAGIC = b"PK\x03\x04", b"\xfd7zXZ", b"\xd0\xcf\x11\xe0"
CODECS_BY_MAGIC = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
COLUMNAR_READERS_BY_MAGIC = {
    PARQUET_MAGIC: read_parquet,
    ARROW_FILE_MAGIC: read_arrow_file,
    b"\xff\xff\xff\xff": read_arrow_stream,
    b"FEA1": read_feather_v1,
}
READ_ERRORS = (OSError, EOFError, UnicodeError, csv.Error, lzma.LZMAError, pa.ArrowException)


def read_raw_batches(path: Path, name: str, spec: ColumnSpec) -> Iterator[RawBatch]:
    """Yield the non-blank rows of the `spec` columns at `path`. Errors cite `name`."""
    row_count = blank_row_count = byte_count = 0
    try:
        for batch in _read_by_format(path, name, spec):
            data = _drop_blank_rows(batch)
            data_row_count = len(data.row_numbers)
            row_count += data_row_count
            blank_row_count += batch.omitted_row_count + len(batch.row_numbers) - data_row_count
            byte_count += batch.byte_count
            limits.check_stream_totals(row_count, blank_row_count, byte_count, name)
            if data_row_count:
                yield data
    except FileNotFoundError as error:
        raise InputError(f"{name}: no such file.") from error
    except READ_ERRORS as error:
        raise InputError(f"{name} can't be read as a table: {sanitize_text(error)}") from error
    if not row_count:
        raise InputError(f"{name} has a header but no rows.")


def read_column_names(path: Path | str) -> list[str] | None:
    """Return the header of a table in a format that vpp writes, or None for any other `path`."""
    try:
        magic = _read_magic(Path(path))
        if magic.startswith(PARQUET_MAGIC):
            return pq.read_schema(path).names
        if magic.startswith(ARROW_FILE_MAGIC):
            with pa.OSFile(str(path)) as file:
                return pa.ipc.open_file(file).schema.names
        with _open_decompressed(Path(path), magic) as file:
            line, newline, _ = file.read(1 << 16).partition(b"\n")
        header = line.decode("utf-8-sig").rstrip("\r")
        if not (header and newline and header.replace("\t", "").isprintable()):
            return None
        return next(csv.reader([header], delimiter="\t" if "\t" in header else ","))
    except READ_ERRORS:
        return None


def _read_by_format(
    path: Path, name: str, spec: ColumnSpec, is_extracted: bool = False
) -> Iterator[RawBatch]:
    limits.check_byte_count(path.stat().st_size, name)
    magic = _read_magic(path)
    is_zip = magic.startswith(ZIP_MAGIC)
    readers = [read for key, read in COLUMNAR_READERS_BY_MAGIC.items() if magic.startswith(key)]
    if readers:
        yield from readers[0](path, name, spec)
    elif magic.startswith(XLS_MAGIC) or (is_zip and _is_workbook(path, name)):
        from vpp.tables.workbook import read_workbook  # imports fastexcel only when needed

        if is_zip:
            check_workbook_size(path, name)
        yield from read_workbook(path, name, spec)
    elif is_zip and not is_extracted:
        with TemporaryDirectory() as directory:
            extracted = _extract_single_file(path, Path(directory), name)
            yield from _read_by_format(extracted, name, spec, is_extracted=True)
    else:
        yield from read_delimited(lambda: _open_decompressed(path, magic), name, spec)


def _read_magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _open_decompressed(path: Path, magic: bytes) -> IO[bytes]:
    if magic.startswith(XZ_MAGIC):
        return lzma.open(path)
    codec = next((codec for key, codec in CODECS_BY_MAGIC.items() if magic.startswith(key)), None)
    return pa.input_stream(path, compression=codec)


def _is_workbook(path: Path, name: str) -> bool:
    with open_archive(path, name) as archive:
        return "[Content_Types].xml" in archive.namelist()


def _extract_single_file(path: Path, directory: Path, name: str) -> Path:
    with open_archive(path, name) as archive:
        members = list_files(archive)
        if len(members) != 1:
            listing = sanitize_text(", ".join(member.filename for member in members[:5]))
            raise InputError(
                f"{name} holds {len(members)} files ({listing}); expected one table. "
                "Extract it, or pass it as --data if it has both training and test breaths."
            )
        return extract_member(archive, members[0], directory, name)


def _drop_blank_rows(batch: RawBatch) -> RawBatch:
    is_blank = np.ones(len(batch.row_numbers), bool)
    for cells in batch.columns.values():
        is_blank &= get_empty_mask(cells)
        if not is_blank.any():
            return batch
    columns = {column: cells.filter(~is_blank) for column, cells in batch.columns.items()}
    return batch._replace(row_numbers=batch.row_numbers[~is_blank], columns=columns)
