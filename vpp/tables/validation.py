"""Conversion of raw cells to numbers, with each column's validation rule."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vpp.errors import InputError
from vpp.tables.columns import RawBatch, TableMetadata, sanitize_text

NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
PREFIX_GROWTH_FACTOR = 4


class ColumnRule(NamedTuple):
    expected: str
    is_valid: Callable[[np.ndarray], np.ndarray]  # receives NaN for a non-numeric cell
    dtype: type = np.float64


def _is_integer(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.int64:
        return np.ones(len(values), bool)
    return (np.abs(values) <= 2.0**53) & (values == np.rint(values))  # above, digits are lost


INTEGER_RULE = ColumnRule("an integer", _is_integer, np.int64)


@dataclass(frozen=True)
class Rows:
    """Validated numeric columns, in the file's row order."""

    metadata: TableMetadata
    row_numbers: np.ndarray
    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, indices: slice) -> Self:
        columns = {name: values[indices] for name, values in self.columns.items()}
        return type(self)(self.metadata, self.row_numbers[indices], columns)

    def create_error(self, column: str, index: int, reason: str) -> InputError:
        """Return an error that gives `reason` for `column` of the row at `index`."""
        return self.metadata.create_error(column, int(self.row_numbers[index]), reason)

    def format_row(self, index: int) -> str:
        """Return the row and line numbers of the row at `index`, for a message."""
        return self.metadata.format_row(int(self.row_numbers[index]))

    @classmethod
    def concatenate(
        cls,
        batches: Iterable[Self],
        check_prefix: Callable[[Self], None] | None = None,
        capacity: int = 0,
    ) -> Self:
        """Return the rows of all `batches`, of which there must be at least one.

        `check_prefix` receives the rows read so far, at geometrically growing row counts, so
        that it can reject a huge invalid table early at a small cost to valid ones. Up to
        `capacity` rows are stored without reallocation.
        """
        # Keyed by column name, and by None for the row numbers. Pages that are never written take
        # no memory, whereas np.concatenate would hold every value twice.
        buffers: dict[str | None, np.ndarray] = {}
        row_count = checked_row_count = 0

        def append_values(key: str | None, values: np.ndarray) -> None:
            stop = row_count + len(values)
            buffer = buffers.get(key, values[:0])
            if stop > len(buffer) or key not in buffers:
                buffers[key] = np.empty(max(capacity, 2 * row_count, stop), values.dtype)
                buffers[key][:row_count] = buffer[:row_count]
            buffers[key][row_count:stop] = values

        def create_view(batch: Self) -> Self:
            columns = {name: buffers[name][:row_count] for name in batch.columns}
            return cls(batch.metadata, buffers[None][:row_count], columns)

        for batch in batches:
            if check_prefix and row_count > PREFIX_GROWTH_FACTOR * checked_row_count:
                check_prefix(create_view(batch))
                checked_row_count = row_count
            append_values(None, batch.row_numbers)
            for name, values in batch.columns.items():
                append_values(name, values)
            row_count += len(batch)
        return create_view(batch)


def validate_batches(
    batches: Iterable[RawBatch], rules: Mapping[str, ColumnRule], optional: tuple[str, ...] = ()
) -> Iterator[Rows]:
    """Yield `batches` validated by `rules`, without `optional` columns that are entirely empty."""
    empty_columns: list[str] | None = None
    for batch in batches:
        if empty_columns is None:
            first_row_number = int(batch.row_numbers[0])
            empty_columns = [
                column
                for column in optional
                if column in batch.columns and get_empty_mask(batch.columns[column]).all()
            ]
        for column in empty_columns:
            if not get_empty_mask(batch.columns.pop(column)).all():
                reason = f"expected {rules[column].expected}, found an empty cell"
                raise batch.metadata.create_error(column, first_row_number, reason)
        yield validate_batch(batch, rules)


def validate_batch(batch: RawBatch, rules: Mapping[str, ColumnRule]) -> Rows:
    """Return `batch` as numbers, or raise for the first cell of each column that breaks `rules`."""
    columns: dict[str, np.ndarray] = {}
    invalid_indices = {}
    for column, cells in batch.columns.items():
        values = _convert_to_numbers(cells, is_integer=rules[column].dtype is np.int64)
        is_valid = rules[column].is_valid(values)
        if is_valid.all():
            columns[column] = values.astype(rules[column].dtype)
        else:
            invalid_indices[column] = int(is_valid.argmin())
    if not invalid_indices:
        return Rows(batch.metadata, batch.row_numbers, columns)
    lines = []
    for column, index in sorted(invalid_indices.items(), key=lambda item: item[1]):
        cell = batch.get_cell(column, index)
        is_empty = cell is None or not str(cell).strip()
        found = "an empty cell" if is_empty else repr(sanitize_text(cell, 40))
        reason = f"expected {rules[column].expected}, found {found}"
        lines.append(str(batch.metadata.create_error(column, batch.row_numbers[index], reason)))
    invalid_inputs = invalid_indices.keys() & {"R", "C", "u_in", "u_out"}
    if len(invalid_inputs) > 1 and "breath_id" not in invalid_indices:
        lines.append("If a scaler was applied to the table, use the raw values.")
    raise InputError("\n".join(lines))


def get_empty_mask(cells: pa.Array) -> np.ndarray:
    """Return a boolean array that is true where `cells` is null, NaN or blank text."""
    if pa.types.is_integer(cells.type) and not cells.null_count:
        return np.zeros(len(cells), bool)
    if pa.types.is_string(cells.type):
        missing_values = pa.array(["", "NA", "NaN", "nan", None])  # as R and pandas write them
        is_empty = pc.is_in(pc.utf8_trim_whitespace(cells), missing_values)
    else:
        is_empty = cells.is_null(nan_is_null=True)
    return is_empty.to_numpy(zero_copy_only=False)


def _convert_to_numbers(cells: pa.Array, is_integer: bool) -> np.ndarray:
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # Arrow's direct cast can be wrong in the last digit
    use_int64 = is_integer and not pa.types.is_floating(cells.type)
    number_type = pa.int64() if use_int64 else pa.float64()
    try:
        numbers = cells if cells.type == number_type else cells.cast(number_type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        numbers = _parse_formatted_numbers(cells.cast(pa.string()))
    return numbers.to_numpy(zero_copy_only=False)


def _parse_formatted_numbers(text: pa.Array) -> pa.Array:
    """Return `text` as floats, accepting padding, decimal commas, TRUE and FALSE; else null."""
    text = pc.utf8_lower(pc.utf8_trim(text, ' \t\xa0"'))
    for substring, replacement in ((",", "."), ("true", "1"), ("false", "0")):
        text = pc.replace_substring(text, substring, replacement)
    return pc.if_else(pc.match_substring_regex(text, NUMBER_PATTERN), text, None).cast(pa.float64())
