"""Size checks on an xlsx file's XML, made before the parser allocates memory for it.

fastexcel allocates 32 bytes for every cell of the rectangle around a sheet's values and copies
a shared string into each cell that uses it. A failed allocation aborts the process.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vpp.errors import InputError
from vpp.tables import limits
from vpp.tables.archives import check_members, open_archive
from vpp.tables.columns import sanitize_text

BASE_RANGE_CELLS = 12_000_000
XML_BYTES_PER_RANGE_CELL = 10  # a cell with a value takes at least 15 bytes of XML
BASE_TEXT_BYTES = 100 * 10**6
CHUNK_BYTES = 1 << 22

# A self-closing cell has only formatting, and the parser skips it.
CELL_REFERENCE = re.compile(rb""" r=["']([A-Z]+[0-9]{1,10})["'][^<>/]*>(?!</)""")
SHARED_STRING_INDEX = re.compile(rb""" t=["']s["'][^<>]*>\s*<[\w:]+>([0-9]{1,10})<""")
SHARED_STRING_START = re.compile(rb"<(?:\w+:)?si[ />]")


def check_workbook_size(path: Path, name: str) -> None:
    """Raise InputError, citing `name`, if the workbook at `path` expands beyond the limits."""
    with open_archive(path, name) as archive:
        members = archive.infolist()
        check_members(members, name, limits.MAX_WORKBOOK_BYTES)
        if "xl/workbook.bin" in archive.namelist():
            raise InputError(f"{name} is a binary workbook (xlsb). Save it as xlsx or CSV.")
        xml_bytes = sum(member.file_size for member in members)
        max_cell_count = BASE_RANGE_CELLS + xml_bytes // XML_BYTES_PER_RANGE_CELL
        string_lengths = _read_shared_string_lengths(archive)
        cell_count = text_bytes = 0
        for member in members:
            last_column, row_count, sheet_text_bytes = _scan_sheet(archive, member, string_lengths)
            cell_count += _get_column_number(last_column) * row_count
            text_bytes += sheet_text_bytes
            if cell_count > max_cell_count:
                raise InputError(
                    f"{name}: the values of {sanitize_text(Path(member.filename).stem)} span "
                    f"A1:{last_column[:10]}{row_count}, which is mostly empty and exceeds the "
                    f"limit of {max_cell_count:,} cells. Delete the cells outside the table."
                )
    if text_bytes > BASE_TEXT_BYTES + xml_bytes:
        raise InputError(
            f"{name} has {text_bytes / 1e6:,.0f} MB of text in its cells; the limit is "
            f"{(BASE_TEXT_BYTES + xml_bytes) / 1e6:,.0f} MB. Delete the text columns."
        )


def _read_shared_string_lengths(archive: ZipFile) -> np.ndarray:
    """Return an upper bound on each shared string's length in bytes, followed by a 0."""
    for member in archive.infolist():
        if member.filename.lower().endswith("sharedstrings.xml"):
            xml = archive.read(member)
            starts = np.fromiter((tag.start() for tag in SHARED_STRING_START.finditer(xml)), int)
            return np.append(np.diff(starts, append=len(xml)), 0)
    return np.zeros(1, int)


def _scan_sheet(
    archive: ZipFile, member: ZipInfo, string_lengths: np.ndarray
) -> tuple[str, int, int]:
    """Return the last column's letters, the last row and the shared string bytes of `member`."""
    columns, row_count, text_bytes = {""}, 0, 0
    for chunk in _read_chunks(archive, member):
        if references := CELL_REFERENCE.findall(chunk):
            cells = pa.array(references, pa.string())
            columns.update(pc.ascii_rtrim(cells, "0123456789").unique().to_pylist())
            rows = pc.ascii_ltrim(cells, "ABCDEFGHIJKLMNOPQRSTUVWXYZ").cast(pa.int64())
            row_count = max(row_count, pc.max(rows).as_py())
        indices = np.fromiter(map(int, SHARED_STRING_INDEX.findall(chunk)), np.int64)
        text_bytes += int(string_lengths.take(indices, mode="clip").sum())
    return max(columns, key=_get_column_number), row_count, text_bytes


def _read_chunks(archive: ZipFile, member: ZipInfo) -> Iterator[bytes]:
    """Yield `member` in chunks, split at the end of a cell where possible."""
    with archive.open(member) as file:
        remainder = b""
        while data := file.read(CHUNK_BYTES):
            chunk = remainder + data
            end = chunk.rfind(b"c>", -CHUNK_BYTES // 2) + 1 or len(chunk)
            yield chunk[:end]
            remainder = chunk[end:]
        yield remainder


def _get_column_number(letters: str) -> int:
    """Return the 1-based number of the column named `letters`: 1 for A, 27 for AA."""
    return sum((ord(char) - ord("A") + 1) * 26**i for i, char in enumerate(letters[:-11:-1]))
