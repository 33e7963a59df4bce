"""Validated breaths from a whole file or a DataFrame."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.rig import U_IN_MAX
from vpp.tables.columnar import read_frame
from vpp.tables.columns import INTEGER_COLUMNS, ColumnSpec, normalize_name
from vpp.tables.formats import read_raw_batches
from vpp.tables.grouping import (
    NO_USER_COLUMNS,
    UserColumns,
    check_no_duplicates,
    check_units,
    group_into_breaths,
)
from vpp.tables.limits import MAX_ROWS
from vpp.tables.validation import INTEGER_RULE, ColumnRule, Rows, validate_batch, validate_batches

if TYPE_CHECKING:
    import pandas as pd


def _create_range_rule(expected: str, minimum: float, maximum: float) -> ColumnRule:
    return ColumnRule(expected, lambda values: (values >= minimum) & (values <= maximum))


MIN_CSV_ROW_BYTES = 40  # the competition's rows have 50 to 70
INPUT_COLUMNS = ("breath_id", "R", "C", "time_step", "u_in", "u_out")
COLUMN_RULES = {
    **dict.fromkeys(INTEGER_COLUMNS, INTEGER_RULE),
    "R": _create_range_rule("a resistance from 1 to 1000, such as 5, 20 or 50", 1, 1000),
    "C": _create_range_rule("a compliance from 1 to 1000, such as 10, 20 or 50", 1, 1000),
    "time_step": ColumnRule("seconds since the breath began", lambda x: (x >= 0) & (x < np.inf)),
    "u_in": _create_range_rule("a number from 0 to 100", 0, U_IN_MAX),
    "u_out": ColumnRule("0 or 1", lambda x: (x == 0) | (x == 1), np.bool_),
    "pressure": _create_range_rule("a pressure from -100 to 200 cmH2O", -100, 200),
}
# Features are float32, so larger values would overflow.
EXTRA_COLUMN_RULE = _create_range_rule("a finite number from -1e30 to 1e30", -1e30, 1e30)
FOLD_RULE = ColumnRule(
    "a fold number: an integer from 0", lambda x: INTEGER_RULE.is_valid(x) & (x >= 0), np.int64
)


def read_breaths(
    path: Path | str,
    *,
    name: str | None = None,
    need_pressure: bool = False,
    extra_columns: Iterable[str] = (),
    fold_column: str | None = None,
) -> Breaths:
    """Return the validated breaths at `path`. Errors cite `name`, which defaults to the path.

    The `pressure` column is required if `need_pressure`, and optional otherwise. `extra_columns`
    and `fold_column` are required too, and become `Breaths.extra` and `Breaths.fold`.
    """
    user_columns = UserColumns(tuple(extra_columns), fold_column)
    batches = read_row_batches(Path(path), name or str(path), need_pressure, user_columns)
    capacity = _estimate_row_count(Path(path))
    return _build_breaths(Rows.concatenate(batches, check_no_duplicates, capacity), user_columns)


def parse_frame(
    frame: "pd.DataFrame",
    *,
    name: str = "The frame",
    need_pressure: bool = False,
    ignore_pressure: bool = False,
    extra_columns: Iterable[str] = (),
    fold_column: str | None = None,
) -> Breaths:
    """Return the breaths in `frame`, validated as by `read_breaths`.

    `Breaths.row` is the position in `frame`. With `ignore_pressure`, pressures are not read.
    """
    import pandas as pd  # deferred, since reading files doesn't need it

    if not isinstance(frame, pd.DataFrame):
        path = str(frame)[:200] if isinstance(frame, str | Path) else "test.csv"
        raise InputError(
            f"{name} must be a pandas DataFrame; got {type(frame).__name__}. "
            f"To load a file, call vpp.read({path!r}) and pass its result."
        )
    spec = ColumnSpec(INPUT_COLUMNS, ("id",)) if ignore_pressure else _get_spec(need_pressure)
    user_columns = UserColumns(tuple(extra_columns), fold_column)
    batch = read_frame(frame, name, _add_user_columns(spec, user_columns))
    if not len(frame):
        raise InputError(f"{name} has no rows.")
    return _build_breaths(validate_batch(batch, _get_rules(user_columns)), user_columns)


def read_row_batches(
    path: Path, name: str, need_pressure: bool, user_columns: UserColumns = NO_USER_COLUMNS
) -> Iterator[Rows]:
    """Yield batches of validated rows from `path`. The parameters are those of `read_breaths`."""
    spec = _add_user_columns(_get_spec(need_pressure), user_columns)
    batches = read_raw_batches(path, name, spec)
    return validate_batches(batches, _get_rules(user_columns), spec.optional)


def check_user_columns(user_columns: UserColumns) -> None:
    """Raise InputError if one of `user_columns` would select a standard column, or another one."""
    names = {normalize_name(name): name for name in COLUMN_RULES}
    for name in user_columns.names:
        if not (key := normalize_name(name)) or key in names:
            conflict = f", which matches {names[key]!r}" if key else ""
            raise InputError(
                "extra_columns and fold_column must name distinct columns other than "
                f"{', '.join(COLUMN_RULES)}, ignoring case and punctuation; got {name!r}{conflict}."
            )
        names[key] = name


def _estimate_row_count(path: Path) -> int:
    """Return an overestimate for a typical CSV file. For other formats it is usually too low."""
    try:
        return min(path.stat().st_size // MIN_CSV_ROW_BYTES, MAX_ROWS)
    except OSError:  # the reader reports it
        return 0


def _get_spec(need_pressure: bool) -> ColumnSpec:
    if need_pressure:
        return ColumnSpec((*INPUT_COLUMNS, "pressure"), ("id",))
    return ColumnSpec(INPUT_COLUMNS, ("id", "pressure"))


def _add_user_columns(spec: ColumnSpec, user_columns: UserColumns) -> ColumnSpec:
    if not user_columns.names:
        return spec
    check_user_columns(user_columns)
    hint = f" The recipe's extra_columns or fold_column requires {', '.join(user_columns.names)}."
    return spec._replace(required=spec.required + user_columns.names, missing_hint=hint)


def _get_rules(user_columns: UserColumns) -> dict[str, ColumnRule]:
    fold_rule = {user_columns.fold: FOLD_RULE} if user_columns.fold else {}
    return COLUMN_RULES | dict.fromkeys(user_columns.extra, EXTRA_COLUMN_RULE) | fold_rule


def _build_breaths(rows: Rows, user_columns: UserColumns) -> Breaths:
    breaths = group_into_breaths(rows, user_columns=user_columns)
    check_units(rows, breaths)
    return breaths
