"""Input size limits. The competition's training table has 420 MB, 6 million rows and 80 steps.

The relative limits reject a small file that expands to gigabytes, before it is expanded.
"""

from vpp.errors import InputError

MAX_BYTES = 8 * 10**9
MAX_WORKBOOK_BYTES = 10**9  # a sheet is parsed in memory
MAX_ROWS = 100_000_000
MAX_STEPS = 10_000
MAX_LINE_CHARACTERS = 1_000_000
MAX_CELL_BYTES = 256

# Streamed data is limited per data row, not by its compression ratio, which can exceed 100
# in a valid xz, zstd or Parquet file.
MAX_BLANK_ROWS = 1_100_000  # exceeds a spreadsheet's rows, which an export can include
BLANK_ROWS_PER_DATA_ROW = 2
BASE_DECODED_BYTES = 32 * 10**6
DECODED_BYTES_PER_ROW = 64_000

# Data that must be decompressed in one piece is limited by ratio, above a size threshold.
MAX_COMPRESSION_RATIO = 100
ZIP_EXPANSION_THRESHOLD_BYTES = 32 * 10**6
ARROW_EXPANSION_THRESHOLD_BYTES = 256 * 10**6


def check_byte_count(byte_count: int, name: str, max_bytes: int = MAX_BYTES) -> None:
    """Raise InputError if `byte_count`, the size of the file `name`, exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise InputError(
            f"{name} exceeds the limit of {max_bytes / 1e9:g} GB. Split it by breath_id."
        )


def check_row_count(row_count: int, name: str) -> None:
    """Raise InputError if `row_count`, the length of the table `name`, exceeds MAX_ROWS."""
    if row_count > MAX_ROWS:
        raise InputError(f"{name} exceeds the limit of {MAX_ROWS:,} rows. Split it by breath_id.")


def check_expansion(compressed_bytes: int, expanded_bytes: int, threshold: int, name: str) -> None:
    """Raise InputError if `expanded_bytes` exceeds both `threshold` and the maximum ratio."""
    if expanded_bytes > max(threshold, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise InputError(
            f"{name} expands from {compressed_bytes:,} to {expanded_bytes:,} bytes; above "
            f"{threshold / 1e6:g} MB, the compression ratio must be at most "
            f"{MAX_COMPRESSION_RATIO}. If the table is valid, save it as CSV or Parquet."
        )


def check_stream_totals(row_count: int, blank_row_count: int, byte_count: int, name: str) -> None:
    """Raise InputError if the data rows, blank rows or bytes read from `name` exceed a limit."""
    check_row_count(row_count, name)
    check_byte_count(byte_count, name)
    if blank_row_count > MAX_BLANK_ROWS + BLANK_ROWS_PER_DATA_ROW * row_count:
        raise InputError(
            f"{name} has {blank_row_count:,} blank rows among its first {row_count:,} data rows; "
            f"the limit is {MAX_BLANK_ROWS:,} plus {BLANK_ROWS_PER_DATA_ROW} per data row. "
            "Delete the blank rows."
        )
    if byte_count > BASE_DECODED_BYTES + DECODED_BYTES_PER_ROW * row_count:
        raise InputError(
            f"{name} has {byte_count:,} bytes in its first {row_count:,} data rows; the limit is "
            f"{BASE_DECODED_BYTES / 1e6:g} MB plus {DECODED_BYTES_PER_ROW:,} bytes per row. "
            "Delete the padding or the unused columns."
        )
