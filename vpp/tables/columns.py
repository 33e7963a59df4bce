"""Column selection, and the unvalidated batches that every format's reader yields."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vpp.errors import InputError

HEADER_SEARCH_ROWS = 100
INTEGER_COLUMNS = ("id", "breath_id")


@dataclass(frozen=True)
class TableMetadata:
    """A table's display name and header."""

    name: str
    header: Sequence[object]
    header_line: int | None = None  # 1-based; None in formats that have no lines

    def format_row(self, row_number: int) -> str:
        """Return "row N" for the 1-based `row_number`, with its line number if there is one."""
        line = "" if self.header_line is None else f" (line {self.header_line + row_number})"
        return f"row {row_number}{line}"

    def create_error(self, column: str, row_number: int, reason: str) -> InputError:
        """Return an error that gives `reason` for the cell at `column` and `row_number`."""
        return InputError(f"{self.name}, column {column}, {self.format_row(row_number)}: {reason}.")


class RawBatch(NamedTuple):
    """Consecutive rows of the selected columns, in the file's own types."""

    metadata: TableMetadata
    row_numbers: np.ndarray  # 1-based, from the row under the header; may omit blank rows
    columns: dict[str, pa.Array]
    omitted_row_count: int = 0  # blank rows that the reader left out
    byte_count: int = 0  # decoded size, including unselected columns that had to be decoded
    # Set if `columns` were parsed from text. Returns the unparsed cells, for error messages.
    parse_text: "Callable[[], RawBatch] | None" = None

    def get_cell(self, column: str, index: int) -> object:
        """Return the cell of `column` at `index` as the file has it, or None if it is empty."""
        source = self.parse_text() if self.parse_text else self
        return source.columns[column][
            source.row_numbers.searchsorted(self.row_numbers[index])
        ].as_py()


class ColumnSpec(NamedTuple):
    """The columns to select. Matching ignores letter case, spaces and punctuation."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    missing_hint: str = ""  # appended to the error for a missing column

    def count_matches(self, header: Iterable[object]) -> int:
        """Return how many of the required and optional columns `header` contains."""
        names = {normalize_name(cell) for cell in set(header) if cell}
        return len(names & _normalize_names(self.required + self.optional))

    def find_header_index(self, rows: Sequence[Sequence[object]]) -> int:
        """Return the index of the first of `rows` that has the maximum number of matches."""
        return max(range(len(rows)), key=lambda index: self.count_matches(rows[index]))

    def locate_columns(self, header: Sequence[object], name: str) -> dict[str, int]:
        """Return the index in `header` of each selected column of the table called `name`."""
        normalized = [normalize_name(cell) for cell in header]
        indices = {}
        for column in self.required + self.optional:
            key = normalize_name(column)
            matches = [index for index, cell in enumerate(normalized) if cell == key]
            # `u_in` takes precedence over `u_in_`, but not over `U_IN`.
            exact = [i for i in matches if str(header[i]).strip().casefold() == column.casefold()]
            matches = exact or matches
            if len(matches) > 1:
                raise InputError(f"{name} has {len(matches)} columns named {column}. Keep one.")
            if matches:
                indices[column] = matches[0]
        if missing := [column for column in self.required if column not in indices]:
            found = sanitize_text(", ".join(str(cell) for cell in header if cell), 200)
            raise InputError(
                f"{name} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
                f"Expected a header with {', '.join(self.required)}; found {found!r}."
                f"{self.missing_hint}"
            )
        return indices

    def create_empty_table_error(self, name: str) -> InputError:
        """Return the error for a table called `name` that has no header."""
        return InputError(f"{name} is empty. Expected a header with {', '.join(self.required)}.")


def normalize_name(cell: object) -> str:
    """Return the header `cell` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(cell)).casefold()


@lru_cache  # the header search compares hundreds of rows with the same names
def _normalize_names(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(normalize_name, names))


def sanitize_text(value: object, max_length: int = 200) -> str:
    """Return up to `max_length` characters of `value`, with "?" for each unprintable one."""
    text = re.sub(r"[\t\r\n\xa0]", " ", str(value)[:max_length]).replace("\ufeff", "")
    return "".join(char if char.isprintable() and char != "\ufffd" else "?" for char in text)
