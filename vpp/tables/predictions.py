"""Tables of ids and predicted pressures, such as a submission."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.tables.columns import ColumnSpec, normalize_name, sanitize_text
from vpp.tables.formats import read_raw_batches
from vpp.tables.grouping import check_unique_ids
from vpp.tables.reading import INPUT_COLUMNS
from vpp.tables.validation import INTEGER_RULE, ColumnRule, Rows, validate_batches

PREDICTION_RULE = ColumnRule("a finite number", np.isfinite)
# Columns of the competition's tables and of vpp's outputs, which never hold the predictions.
KNOWN_COLUMNS = ("id", *INPUT_COLUMNS, "fold", "method", "lower", "upper", "kp", "ki", "target")
# Both patterns apply to normalized names. R, pandas and Polars give an index these names.
INDEX_NAME_PATTERN = re.compile(r"|x?\d?|(unnamed|index|indexlevel|level|row|rownr|rowid)\d*")
PREDICTION_NAME_PATTERN = re.compile(r"pred|oof|forecast|estimate|(y|p|pressure)hat")
TRUTH_TOLERANCE = 0.01  # cmH2O; allows for rounding, and is well below the grid step of 0.07


def read_predictions(
    path: Path,
    breaths: Breaths,
    *,
    name: str,
    breaths_name: str,
    column: str | None = None,
    column_option: str = "--column",
) -> np.ndarray:
    """Return the prediction at `path` for each row of `breaths`, with shape (rows,).

    The ids must equal those of `breaths`. Predictions come from `column`, or from `pressure` if
    no other column could hold them. Errors cite the two tables as `name` and `breaths_name`,
    and the option that sets `column` as `column_option`.
    """
    if column is not None and normalize_name(column) in ("", "id"):
        raise InputError(f"{column_option} must name the column of predictions; got {column!r}.")
    hint = f" Select the predictions with {column_option} NAME."
    rules = {"id": INTEGER_RULE, column or "pressure": PREDICTION_RULE}
    spec = ColumnSpec(tuple(rules), missing_hint="" if column else hint)

    def check_ids(rows: Rows) -> None:
        check_unique_ids(rows)
        ids = rows.columns["id"]
        if (is_unknown := ~np.isin(ids, breaths.id)).any():
            index = int(is_unknown.argmax())
            reason = (
                f"expected an id from {breaths_name}, found the unknown id {ids[index]} "
                f"({is_unknown.sum():,} unknown in {len(ids):,} rows read)"
            )
            raise rows.create_error("id", index, reason)

    def check_prefix(rows: Rows) -> None:
        if len(rows) > len(breaths.id):
            check_ids(rows)

    batches = validate_batches(read_raw_batches(path, name, spec), rules)
    rows = Rows.concatenate(batches, check_prefix)
    check_ids(rows)
    ids = rows.columns["id"]
    if len(ids) < len(breaths.id):
        missing_ids = np.setdiff1d(breaths.id, ids, assume_unique=True)
        raise InputError(
            f"{name}, column id: expected a row for every id in {breaths_name}, but "
            f"id {missing_ids.min()} is missing ({len(missing_ids):,} missing in total)."
        )
    order = np.argsort(ids, kind="stable")
    values = rows.columns[column or "pressure"][order[np.searchsorted(ids[order], breaths.id)]]
    if column is None and (candidates := _find_other_candidates(rows, values, breaths)):
        raise InputError(
            f"{name} has {len(candidates) + 1} columns that could hold the predictions: "
            f"{sanitize_text(', '.join(['pressure', *candidates]))}.{hint}"
        )
    return values


def find_first_column(path: Path, columns: Sequence[str], *, name: str) -> str | None:
    """Return the first of `columns` that the table at `path` has. Errors cite it as `name`."""
    batch = next(read_raw_batches(path, name, ColumnSpec(("id",), tuple(columns))))
    return next((column for column in columns if column in batch.columns), None)


def _find_other_candidates(rows: Rows, pressure: np.ndarray, breaths: Breaths) -> list[str]:
    """Return the columns of `rows`, other than `pressure`, that could hold the predictions.

    If `pressure` appears to be the measured pressure, any unknown column could. Otherwise only
    one with a name like `preds` could.
    """
    header = rows.metadata.header
    names = {str(cell).strip(): normalize_name(cell) for cell in header if cell is not None}
    known_names = set(map(normalize_name, (*KNOWN_COLUMNS, "pressure")))
    unknown = [
        label
        for label, name in names.items()
        if name not in known_names and not INDEX_NAME_PATTERN.fullmatch(name)
    ]
    named_as_predictions = [
        label for label in unknown if PREDICTION_NAME_PATTERN.search(names[label])
    ]
    if named_as_predictions or not unknown:
        return named_as_predictions
    if breaths.pressure is None:
        is_measured = normalize_name("u_in") in names.values()
    else:
        is_measured = np.allclose(pressure, breaths.pressure, rtol=0, atol=TRUTH_TOLERANCE)
    return unknown if is_measured else []
