"""Detection of a text table's encoding, separator and header from its first lines."""

import codecs
import csv
import io
import re
from itertools import islice
from typing import NamedTuple

from vpp.errors import InputError
from vpp.tables import limits
from vpp.tables.columns import HEADER_SEARCH_ROWS, ColumnSpec

SAMPLE_BYTES = limits.MAX_LINE_CHARACTERS
ALIGNED = " +"  # the separator of aligned text: any run of spaces and tabs
SEPARATORS = (",", ";", "\t", "|", " ", ALIGNED)
WHITESPACE_SEPARATORS = ("\t", " ", ALIGNED)
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
COMMENT_PREFIX = re.compile(r"^[#%] +")  # np.savetxt writes its header as a comment


class TextLayout(NamedTuple):
    encoding: str
    separator: str
    header: list[str]  # one cell per cell of a data row; "" for a column without a name
    header_line: int  # 1-based
    regular_row_count: int  # sampled rows with as many cells as `header`


def detect_layout(sample: bytes, name: str, spec: ColumnSpec) -> TextLayout:
    """Return the layout whose header best matches `spec`, given a file's first SAMPLE_BYTES."""
    # Numbers and column names are ASCII, so only UTF-16 has to be distinguished from UTF-8.
    is_utf16 = sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf16 else "utf-8-sig"
    text = io.TextIOWrapper(io.BytesIO(sample), encoding, errors="replace")
    lines = list(islice(text, HEADER_SEARCH_ROWS))
    is_binary = any(map(CONTROL_CHARACTER.search, lines))
    if len(sample) == SAMPLE_BYTES and not lines[-1].endswith("\n"):
        lines.pop()  # truncated by the end of the sample
        if not lines and not is_binary:
            raise create_line_length_error(name)
    if not is_binary and not "".join(lines).strip():
        if len(sample) < SAMPLE_BYTES and not text.read().strip():
            raise spec.create_empty_table_error(name)
        raise InputError(
            f"{name} starts with {len(lines)} blank lines. Expected a header with "
            f"{', '.join(spec.required)} within the first {HEADER_SEARCH_ROWS} lines."
        )
    layouts = [_infer_layout(lines or [""], encoding, separator, spec) for separator in SEPARATORS]
    layout = max(layouts, key=lambda layout: spec.count_matches(layout.header))
    match_count = spec.count_matches(layout.header)
    if is_binary and match_count < len(spec.required):
        raise InputError(
            f"{name} contains binary data in an unsupported format. Expected delimited text "
            "(UTF-16 needs a byte-order mark), optionally compressed, or an uncompressed "
            "Parquet, Feather, Arrow or xlsx file."
        )
    if layout.separator in WHITESPACE_SEPARATORS:
        # The header is the same with single and with repeated separators; the rows decide.
        tied = [other for other in layouts if spec.count_matches(other.header) == match_count]
        layout = max(tied, key=lambda layout: layout.regular_row_count)
    return layout


def normalize_whitespace(text: str) -> str:
    """Return the lines of aligned `text` with one space between cells and none around them."""
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def create_line_length_error(name: str) -> InputError:
    """Return the error for a line of the file `name` that exceeds MAX_LINE_CHARACTERS."""
    return InputError(
        f"{name}: a line is longer than the limit of {limits.MAX_LINE_CHARACTERS:,} characters. "
        "Expected one line per time step."
    )


def _infer_layout(lines: list[str], encoding: str, separator: str, spec: ColumnSpec) -> TextLayout:
    rows = [_split_line(line, separator) for line in lines]
    header_index = spec.find_header_index(rows)
    header = rows[header_index]
    data_rows = [row for row in rows[header_index + 1 :] if any(row)]
    longer_rows = [row for row in data_rows if len(row) == len(header) + 1]
    if 2 * len(longer_rows) > len(data_rows):
        if not any(row[-1].strip() for row in longer_rows) and '"' not in lines[header_index]:
            header = [*header, ""]  # a trailing separator on the data rows only
        elif len({row[0] for row in longer_rows}) == len(longer_rows):
            header = ["", *header]  # unique row names, which R and pandas give no header cell
    regular_row_count = sum(len(row) == len(header) for row in data_rows)
    return TextLayout(encoding, separator, header, header_index + 1, regular_row_count)


def _split_line(line: str, separator: str) -> list[str]:
    line = COMMENT_PREFIX.sub("", line)
    if separator == ALIGNED:
        line = normalize_whitespace(line)
    try:
        return next(csv.reader([line], delimiter=separator[0], skipinitialspace=separator != " "))
    except csv.Error:  # a cell above the csv module's length limit, so this is no header
        return [line]
