"""Grouping of rows in any order into breaths, with the checks that span several rows."""

from typing import NamedTuple

import numpy as np

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.tables.limits import MAX_STEPS
from vpp.tables.validation import Rows

# Shuffling reverses about half of the time steps; invalid timestamps reverse only a few.
MIN_SHUFFLED_FRACTION = 0.25
MAX_MEDIAN_STEP_SECONDS = 0.5  # the rig's time step is 0.033 s
MIN_BREATHS_FOR_SCALE_CHECK = 20
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so distinct breath ids stay distinct


class UserColumns(NamedTuple):
    """The columns that a recipe names in `extra_columns` and `fold_column`."""

    extra: tuple[str, ...] = ()
    fold: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.extra, self.fold) if self.fold else self.extra


NO_USER_COLUMNS = UserColumns()


def group_into_breaths(
    rows: Rows, row_offset: int = 0, user_columns: UserColumns = NO_USER_COLUMNS
) -> Breaths:
    """Return `rows` as breaths. `row_offset` is the number of rows before them in their file."""
    if "id" in rows.columns:
        check_unique_ids(rows)
    order = _get_sort_order(rows.columns["breath_id"], rows.columns["time_step"])
    indices = np.arange(len(rows))[order]
    columns = {name: values[order] for name, values in rows.columns.items()}
    is_same_breath = columns["breath_id"][1:] == columns["breath_id"][:-1]
    starts = np.flatnonzero(np.concatenate([[True], ~is_same_breath]))
    lengths = np.diff(starts, append=len(rows))

    check_breath_lengths(rows, indices[starts], lengths)
    if not isinstance(order, slice):
        _check_time_increases(rows)
    is_repeated = is_same_breath & (columns["time_step"][1:] == columns["time_step"][:-1])
    _check_transitions(rows, "time_step", indices, is_repeated, "a new time at each step of")
    for column in filter(None, ("R", "C", user_columns.fold)):
        is_changed = is_same_breath & (columns[column][1:] != columns[column][:-1])
        _check_transitions(rows, column, indices, is_changed, "one value throughout")

    file_indices = indices + row_offset if row_offset else indices
    return Breaths(
        length=lengths,
        breath_id=columns["breath_id"][starts],
        resistance=columns["R"][starts],
        compliance=columns["C"][starts],
        id=columns["id"] if "id" in columns else file_indices + 1,
        row=file_indices,
        time_step=columns["time_step"],
        u_in=columns["u_in"],
        u_out=columns["u_out"],
        pressure=columns.get("pressure"),
        extra={name: columns[name] for name in user_columns.extra},
        fold=columns[user_columns.fold][starts] if user_columns.fold else None,
    )


def check_unique_ids(rows: Rows) -> None:
    """Raise InputError at the first of `rows` that repeats an id."""
    ids = rows.columns["id"]
    if (ids[1:] > ids[:-1]).all():
        return
    is_repeated = np.ones(len(ids), bool)
    is_repeated[np.unique(ids, return_index=True)[1]] = False
    if is_repeated.any():
        index = int(is_repeated.argmax())
        first_row = rows.format_row(int((ids == ids[index]).argmax()))
        reason = f"expected unique ids, found {ids[index]} repeated from {first_row}"
        raise rows.create_error("id", index, reason)


def check_no_duplicates(rows: Rows) -> None:
    """Raise InputError if `rows`, the start of a table, repeat a time step within a breath."""
    breath_ids, times = rows.columns["breath_id"], rows.columns["time_step"]
    if _is_strictly_sorted(breath_ids, times):
        return
    # Sorting one hash is much faster than sorting by two keys.
    hashes = np.sort(breath_ids.view(np.uint64) * HASH_MULTIPLIER + times.view(np.uint64))
    if (hashes[1:] == hashes[:-1]).any():
        order = np.lexsort((times, breath_ids))
        if not _is_strictly_sorted(breath_ids[order], times[order]):
            group_into_breaths(rows)  # raises the detailed error


def check_breath_lengths(rows: Rows, starts: np.ndarray, lengths: np.ndarray) -> None:
    """Raise InputError if one of `lengths` exceeds MAX_STEPS. `starts` are indices in `rows`."""
    if (is_too_long := lengths > MAX_STEPS).any():
        index = starts[is_too_long].min()
        reason = (
            f"breath {rows.columns['breath_id'][index]} is longer than the limit of "
            f"{MAX_STEPS:,} steps; expected one breath_id for each breath"
        )
        raise rows.create_error("breath_id", index, reason)


def check_units(rows: Rows, breaths: Breaths) -> None:
    """Raise InputError if `breaths`, grouped from `rows`, are scaled or in other units."""
    name = rows.metadata.name
    sample = breaths.take(slice(1000))
    step_seconds = np.diff(sample.time_step)[sample.step[1:] > 0]
    if len(step_seconds) and (median_step := np.median(step_seconds)) > MAX_MEDIAN_STEP_SECONDS:
        raise InputError(
            f"{name}, column time_step, from {rows.format_row(1)} on: expected seconds, "
            f"in steps near 0.033; found steps near {median_step:.3g}."
        )
    if len(breaths) >= MIN_BREATHS_FOR_SCALE_CHECK and 0 < (max_u_in := breaths.u_in.max()) <= 1:
        raise InputError(
            f"{name}, column u_in, from {rows.format_row(0)} on: expected a percentage "
            f"from 0 to 100, found nothing above {max_u_in:.3g}. If it was scaled, use raw values."
        )


def _is_strictly_sorted(breath_ids: np.ndarray, times: np.ndarray) -> bool:
    is_later = (breath_ids[1:] == breath_ids[:-1]) & (times[1:] > times[:-1])
    return bool((is_later | (breath_ids[1:] > breath_ids[:-1])).all())


def _get_sort_order(breath_ids: np.ndarray, times: np.ndarray) -> np.ndarray | slice:
    """Return the sorting indices, or a full slice for sorted rows, which avoids a copy."""
    if _is_strictly_sorted(breath_ids, times):
        return slice(None)
    return np.lexsort((times, breath_ids))


def _check_time_increases(rows: Rows) -> None:
    """Require time to increase with the row order or the ids, unless both are shuffled."""
    breath_ids, times = rows.columns["breath_id"], rows.columns["time_step"]

    def find_reversals(key: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        indices = np.lexsort((key, breath_ids))
        is_same_breath = np.diff(breath_ids[indices]) == 0
        return indices, is_same_breath, is_same_breath & (np.diff(times[indices]) < 0)

    indices, is_same_breath, is_reversed = find_reversals(rows.row_numbers)
    may_be_shuffled = True
    if is_reversed.any() and "id" in rows.columns:
        indices, is_same_breath, is_reversed = find_reversals(rows.columns["id"])
        # Ids assigned after a shuffle disagree with time, but then breaths are not contiguous.
        may_be_shuffled = (np.diff(breath_ids) == 0).sum() < is_same_breath.sum()
    max_unshuffled_reversals = max(1, MIN_SHUFFLED_FRACTION * is_same_breath.sum())
    if not may_be_shuffled or is_reversed.sum() <= max_unshuffled_reversals:
        _check_transitions(rows, "time_step", indices, is_reversed, "time to increase in")


def _check_transitions(
    rows: Rows, column: str, indices: np.ndarray, is_invalid: np.ndarray, expected: str
) -> None:
    """Raise InputError if any `is_invalid[i]`, the change from `indices[i]` to `indices[i + 1]`."""
    if not is_invalid.any():
        return
    previous, current = indices[:-1][is_invalid], indices[1:][is_invalid]
    previous, current = previous[current.argmin()], current.min()
    values = rows.columns[column]
    reason = (
        f"expected {expected} breath {rows.columns['breath_id'][current]}, "
        f"found {values[current]:g} after {values[previous]:g} in {rows.format_row(previous)}"
    )
    raise rows.create_error(column, current, reason)
