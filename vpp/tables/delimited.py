"""Delimited text, parsed by Arrow one block of lines at a time."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from vpp.errors import InputError
from vpp.tables import limits
from vpp.tables.columns import INTEGER_COLUMNS, ColumnSpec, RawBatch, TableMetadata, sanitize_text
from vpp.tables.text_layout import (
    ALIGNED,
    SAMPLE_BYTES,
    TextLayout,
    create_line_length_error,
    detect_layout,
    normalize_whitespace,
)

BLOCK_CHARACTERS = 1_000_000
MAX_LINES_PER_CELL = 1000
MAX_PADDED_COLUMNS = 32
MAX_THREAD_COUNT = 4  # more would wait for the calling thread, which reads and validates
PREFETCH_BLOCKS_PER_THREAD = 2
BLANK_ROW_CHARACTERS = ' \t,;|"\x1a'
COMMENT_PREFIXES = ("# ", "```")  # such as np.savetxt's footer, or a Markdown code fence

Result = TypeVar("Result")


def read_delimited(
    open_file: Callable[[], IO[bytes]], name: str, spec: ColumnSpec
) -> Iterator[RawBatch]:
    """Yield the `spec` columns of the text that `open_file` opens. Errors cite `name`."""
    with open_file() as file:
        layout = detect_layout(file.read(SAMPLE_BYTES), name, spec)
    indices = spec.locate_columns(layout.header, name)
    metadata = TableMetadata(name, layout.header, layout.header_line)
    with io.TextIOWrapper(open_file(), layout.encoding, errors="replace") as text:
        for _ in range(layout.header_line):
            text.readline()
        row_offset = 0
        parse_numbers = partial(_parse_numbers, layout=layout, indices=indices)
        for block, numbers in _map_with_prefetch(parse_numbers, _read_blocks(text, name)):
            parse_text = partial(_parse_text, block, layout, indices, metadata, row_offset)
            if numbers is None:
                batch = parse_text()
            else:
                row_numbers = np.arange(row_offset + 1, row_offset + 1 + len(numbers))
                columns = _get_columns(numbers, indices)
                batch = RawBatch(metadata, row_numbers, columns, 0, len(block), parse_text)
            yield batch
            row_offset += len(batch.row_numbers) + batch.omitted_row_count


def _map_with_prefetch(
    function: Callable[[str], Result], blocks: Iterator[str]
) -> Iterator[tuple[str, Result]]:
    """Yield each of `blocks` with `function(block)`, which threads compute a few blocks ahead."""
    thread_count = min(pa.cpu_count(), MAX_THREAD_COUNT)
    pending: deque[tuple[str, Future[Result]]] = deque()

    def collect_results(max_pending_count: int) -> Iterator[tuple[str, Result]]:
        while len(pending) > max_pending_count:
            block, future = pending.popleft()
            yield block, future.result()

    pool = ThreadPoolExecutor(thread_count)
    try:
        while True:
            try:
                block = next(blocks, None)
            except Exception:
                yield from collect_results(0)  # an error in an earlier block takes precedence
                raise
            if block is None:
                break
            pending.append((block, pool.submit(function, block)))
            yield from collect_results(PREFETCH_BLOCKS_PER_THREAD * thread_count)
        yield from collect_results(0)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _read_blocks(text: IO[str], name: str) -> Iterator[str]:
    """Yield blocks of complete rows from `text`, the file called `name`."""
    while block := text.read(BLOCK_CHARACTERS):
        parts = [block, _read_line(text, name)]
        quote_count = sum(part.count('"') for part in parts if '"' in part)
        # An odd number of quotes may mean that a quoted cell continues on the next line.
        extra_characters = 0
        while (
            quote_count % 2
            and len(parts) < MAX_LINES_PER_CELL
            and extra_characters < limits.MAX_LINE_CHARACTERS
        ):
            parts.append(_read_line(text, name))
            quote_count += parts[-1].count('"')
            extra_characters += len(parts[-1])
        yield "".join(parts)


def _read_line(text: IO[str], name: str) -> str:
    line = text.readline(limits.MAX_LINE_CHARACTERS + 1)
    if len(line) > limits.MAX_LINE_CHARACTERS:
        raise create_line_length_error(name)
    return line


def _parse_numbers(block: str, layout: TextLayout, indices: dict[str, int]) -> pa.Table | None:
    """Return the columns at `indices` of `block` as numbers, or None if it needs `_parse_text`."""
    if '"' in block or layout.separator == ALIGNED or len(layout.header) > MAX_PADDED_COLUMNS:
        return None
    types = {
        index: pa.int64() if column in INTEGER_COLUMNS else pa.float64()
        for column, index in indices.items()
    }
    try:
        table = _read_csv(block, layout, types, quote_char=False)
    except pa.ArrowInvalid:
        return None
    # Only some spellings of NaN count as an empty cell. Searching the text is the cheaper check.
    may_have_nan = "n" in block or "N" in block
    if may_have_nan and any(pc.any(pc.is_nan(column)).as_py() for column in table.columns):
        return None
    return table


def _append_sentinel(block: str, layout: TextLayout) -> str:
    """Return `block` as Arrow's input, followed by a blank sentinel row."""
    block = block.removesuffix("\n")
    if layout.separator == ALIGNED:
        block = normalize_whitespace(block)
    if len(layout.header) > MAX_PADDED_COLUMNS and "\n\n" in block:
        # Arrow pads an empty line to the header's width, but skips a line with one space.
        block = re.sub(r"(?m)^$", " ", block)
    # The sentinel goes missing if an unclosed quote consumes the rest of the block.
    return block + "\n\x1a\n"


def _parse_text(
    block: str,
    layout: TextLayout,
    indices: dict[str, int],
    metadata: TableMetadata,
    row_offset: int,
) -> RawBatch:
    """Return the columns at `indices` of `block` as text. Its first row is `row_offset` + 1.

    Arrow's streaming reader would make blocks unnecessary, but it releases a Python callback on
    its own thread, which aborts the process if Python is exiting at that moment.
    """
    blank_indices: list[int] = []
    invalid_rows: list[arrow_csv.InvalidRow] = []

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(BLANK_ROW_CHARACTERS) and not row.text.startswith(COMMENT_PREFIXES):
            invalid_rows.append(row)
            return "error"
        blank_indices.append(row.number - 1)
        return "skip"

    try:
        table = _read_csv(
            _append_sentinel(block, layout),
            layout,
            dict.fromkeys(indices.values(), pa.string()),
            newlines_in_values=True,
            invalid_row_handler=handle_invalid_row,
        )
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        row = invalid_rows[0]
        raise InputError(
            f"{metadata.name}, {metadata.format_row(row_offset + row.number)}: expected "
            f"{row.expected_columns} cells, as in the header; found {row.actual_columns} in "
            f"{sanitize_text(row.text, 120)!r}."
        ) from None
    row_count = len(table) + len(blank_indices) - 1
    if not blank_indices or blank_indices.pop() != row_count:
        location = metadata.format_row(row_offset + row_count + 1)
        raise InputError(f"{metadata.name}, {location}: a quote is never closed.")
    row_numbers = np.delete(row_offset + 1 + np.arange(row_count), blank_indices)
    columns = _get_columns(table, indices)
    return RawBatch(metadata, row_numbers, columns, len(blank_indices), len(block))


def _read_csv(
    block: str, layout: TextLayout, types: dict[int, pa.DataType], **parse_options: object
) -> pa.Table:
    """Return the columns of `block` whose indices are the keys of `types`, in that order."""
    encoded = block.encode()
    buffer = pa.allocate_buffer(len(encoded))  # Arrow can release its own memory without the GIL
    memoryview(buffer).cast("B")[:] = encoded
    return arrow_csv.read_csv(
        buffer,
        arrow_csv.ReadOptions(
            column_names=[str(index) for index in range(len(layout.header))],
            block_size=buffer.size,
            use_threads=False,  # with threads, invalid rows have no number
        ),
        arrow_csv.ParseOptions(
            delimiter=layout.separator[0], ignore_empty_lines=False, **parse_options
        ),
        arrow_csv.ConvertOptions(
            include_columns=[str(index) for index in types],
            column_types={str(index): data_type for index, data_type in types.items()},
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _get_columns(table: pa.Table, indices: dict[str, int]) -> dict[str, pa.Array]:
    arrays = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
    return dict(zip(indices, arrays, strict=True))
