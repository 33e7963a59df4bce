"""Reading of breaths in shards, so that memory use is independent of the file size."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from vpp.data.breaths import Breaths
from vpp.tables.grouping import check_breath_lengths, check_units, group_into_breaths
from vpp.tables.reading import read_breaths, read_row_batches
from vpp.tables.validation import Rows

SHARD_ROWS = 160_000

Result = TypeVar("Result")


def consume_shards(
    path: Path, consume: Callable[[Iterable[Breaths]], Result], *, name: str | None = None
) -> Result:
    """Return `consume(shards)`, for shards of complete breaths in the order of the file at `path`.

    If a breath's rows are not contiguous, an exception aborts that call, and `consume` is called
    again with the whole file as one shard. Errors cite `name`, which defaults to the path.
    """
    try:
        return consume(_read_shards(path, name or str(path)))
    except _NonContiguousBreathError:
        pass  # exit the handler first: its traceback references the shards read so far
    return consume([read_breaths(path, name=name)])


class _NonContiguousBreathError(Exception):
    pass


def _read_shards(path: Path, name: str) -> Iterator[Breaths]:
    seen_breath_ids, seen_ids = _IntervalSet(), _IntervalSet()
    row_offset = 0
    for rows in _split_between_breaths(read_row_batches(path, name, need_pressure=False)):
        if seen_breath_ids.add(rows.columns["breath_id"][_find_breath_starts(rows)]).any():
            raise _NonContiguousBreathError
        breaths = group_into_breaths(rows, row_offset)
        if "id" in rows.columns and (is_repeated := seen_ids.add(rows.columns["id"])).any():
            index = int(is_repeated.argmax())
            reason = f"expected unique ids, found {rows.columns['id'][index]} repeated"
            raise rows.create_error("id", index, reason)
        if not row_offset:
            check_units(rows, breaths)
        row_offset += len(rows)
        yield breaths


def _split_between_breaths(batches: Iterable[Rows]) -> Iterator[Rows]:
    pending: list[Rows] = []
    for batch in batches:
        pending.append(batch)
        while sum(map(len, pending)) > SHARD_ROWS:
            rows = Rows.concatenate(pending)
            starts = _find_breath_starts(rows)
            check_breath_lengths(rows, starts, np.diff(starts, append=len(rows)))
            split_index = starts[starts <= SHARD_ROWS][-1]
            yield rows[:split_index]
            pending = [rows[split_index:]]
    yield Rows.concatenate(pending)


def _find_breath_starts(rows: Rows) -> np.ndarray:
    """Return the index in `rows` at which each run of one breath_id starts."""
    return np.flatnonzero(np.concatenate([[True], np.diff(rows.columns["breath_id"]) != 0]))


class _IntervalSet:
    """A set of integers stored as closed intervals, which is compact for consecutive ids."""

    def __init__(self) -> None:
        self.starts = self.ends = np.empty(0, np.int64)

    def add(self, values: np.ndarray) -> np.ndarray:
        """Add `values`, and return a mask of those already added by this or an earlier call."""
        distinct, first_indices = np.unique(values, return_index=True)
        is_repeated = np.ones(len(values), bool)
        started_count = np.searchsorted(self.starts, distinct, side="right")
        ended_count = np.searchsorted(self.ends, distinct, side="left")
        is_repeated[first_indices] = started_count > ended_count

        is_gap = np.diff(distinct) != 1
        self.starts = np.sort(np.r_[self.starts, distinct[np.r_[True, is_gap]]], kind="stable")
        self.ends = np.sort(np.r_[self.ends, distinct[np.r_[is_gap, True]]], kind="stable")
        return is_repeated
