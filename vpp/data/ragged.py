"""Ragged arrays: columns over breaths of variable length.

Steps are concatenated in flat arrays without padding, so memory is proportional to the row count.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vpp.serialization import FORMAT_VERSION, check_format


def get_strided_slice(count: int, max_count: int) -> slice:
    """Return a slice that selects at most `max_count` of `count` items, evenly spaced."""
    return slice(None, None, max(1, math.ceil(count / max_count)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Ragged:
    """Fields named in `PER_STEP` have shape (rows,); the others have shape (breaths,)."""

    PER_STEP: ClassVar[tuple[str, ...]] = ()
    # (column in format version 1, field) for each field that has been renamed since.
    VERSION_1_NAMES: ClassVar[tuple[tuple[str, str], ...]] = ()

    length: np.ndarray  # int64: the number of steps in each breath

    def __len__(self) -> int:
        return len(self.length)

    @cached_property
    def bounds(self) -> np.ndarray:
        """(breaths + 1,): row offsets; breath b has the rows bounds[b]:bounds[b + 1]."""
        return np.concatenate([[0], np.cumsum(self.length)])

    @property
    def step(self) -> np.ndarray:
        """(rows,): each row's index within its breath."""
        return np.arange(self.bounds[-1]) - self.repeat_per_step(self.bounds[:-1])

    def repeat_per_step(self, per_breath: np.ndarray) -> np.ndarray:
        """Return (rows,): each value of the (breaths,) array `per_breath`, repeated per step."""
        return np.repeat(per_breath, self.length)

    def pad_to_window(self, per_step: np.ndarray, steps: int, fill: float = 0) -> np.ndarray:
        """Return the (rows,) array `per_step` as (breaths, steps), truncated or padded."""
        step = np.arange(steps)
        is_valid = step < self.length[:, None]
        padded = np.full(is_valid.shape, fill, per_step.dtype)
        padded[is_valid] = per_step[(self.bounds[:-1, None] + step)[is_valid]]
        return padded

    def get_row_indices(self, breaths: np.ndarray | slice) -> np.ndarray:
        """Return the row indices of `breaths`, which is an index array, a mask or a slice."""
        length = self.length[breaths]
        offsets = self.bounds[:-1][breaths] - (np.cumsum(length) - length)
        return np.repeat(offsets, length) + np.arange(length.sum())

    def take(self, breaths: np.ndarray | slice) -> Self:
        """Return the subset `breaths`, which is an index array, a mask or a slice."""
        rows = self.get_row_indices(breaths)
        return self.from_arrays(
            {
                name: column[rows if self.is_per_step(name) else breaths]
                for name, column in self.get_arrays().items()
            }
        )

    def put(self, breaths: np.ndarray, subset: Self) -> None:
        """Overwrite the breaths at the indices `breaths` with `subset`: the inverse of `take`."""
        rows, columns = self.get_row_indices(breaths), self.get_arrays()
        for name, values in subset.get_arrays().items():
            columns[name][rows if self.is_per_step(name) else breaths] = values

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        arrays = [part.get_arrays() for part in parts]
        return cls.from_arrays({n: np.concatenate([a[n] for a in arrays]) for n in arrays[0]})

    def save(self, path: Path) -> None:
        """Write Parquet with one row for each breath, and its steps as lists."""
        columns = {
            name: pa.LargeListArray.from_arrays(self.bounds, column)
            if self.is_per_step(name)
            else column
            for name, column in self.get_arrays().items()
        }
        table = pa.table(columns, metadata={"vpp_format": str(FORMAT_VERSION)})
        pq.write_table(table, path, use_dictionary=False, write_statistics=False)

    @classmethod
    def load(cls, path: Path) -> Self:
        with pq.ParquetFile(path) as file:
            table = file.read()
        check_format(int(table.schema.metadata[b"vpp_format"]), path)
        columns = {}
        for stored_name in table.column_names:
            name = dict(cls.VERSION_1_NAMES).get(stored_name, stored_name)
            column = table[stored_name].combine_chunks()
            values = column.flatten() if cls.is_per_step(name) else column
            columns[name] = values.to_numpy(zero_copy_only=False, writable=True)
        return cls.from_arrays(columns)

    @classmethod
    def is_per_step(cls, name: str) -> bool:
        """Return whether the array `name` of `get_arrays` has shape (rows,)."""
        return name in cls.PER_STEP

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `get_arrays`."""
        return cls(**arrays)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields that are not None, by name."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}
