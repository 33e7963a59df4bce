"""The input columns of a set of breaths, as ragged arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from vpp.data.ragged import Ragged, get_strided_slice
from vpp.errors import InputError

EXTRA_PREFIX = "extra/"  # keeps the name of an extra column distinct from a field's or a feature's


@dataclass(frozen=True, kw_only=True, eq=False)
class Breaths(Ragged):
    """Breaths in order of `breath_id`, each with its steps in order of time."""

    PER_STEP = ("id", "row", "time_step", "u_in", "u_out", "pressure")

    breath_id: np.ndarray  # int64
    resistance: np.ndarray  # float64: the file's R
    compliance: np.ndarray  # float64: the file's C

    id: np.ndarray  # int64
    row: np.ndarray  # int64: the step's zero-based row index in its file
    time_step: np.ndarray  # float64
    u_in: np.ndarray  # float64
    u_out: np.ndarray  # bool
    pressure: np.ndarray | None = None  # float64

    # From the columns that a recipe names in `extra_columns` and `fold_column`.
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)  # (rows,) float64, by name
    fold: np.ndarray | None = None  # (breaths,) int64

    @property
    def scored(self) -> np.ndarray:
        """(rows,) bool: the inhale steps, which are the only ones that the MAE includes."""
        return ~self.u_out

    @property
    def truth(self) -> np.ndarray:
        """The ground truth `pressure`. Raises InputError if the breaths have none."""
        if self.pressure is None:
            raise InputError("These breaths have no pressure column.")
        return self.pressure

    def without_pressure(self) -> Self:
        return replace(self, pressure=None)

    def get_arrays(self) -> dict[str, np.ndarray]:
        arrays = super().get_arrays()
        del arrays["extra"]
        return arrays | {EXTRA_PREFIX + name: column for name, column in self.extra.items()}

    @classmethod
    def is_per_step(cls, name: str) -> bool:
        return name in cls.PER_STEP or name.startswith(EXTRA_PREFIX)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        columns: dict[str, Any] = dict(arrays)
        names = [name for name in arrays if name.startswith(EXTRA_PREFIX)]
        extra = {name.removeprefix(EXTRA_PREFIX): columns.pop(name) for name in names}
        return cls(**columns, extra=extra)


def sample_breaths(breaths: Breaths, max_count: int = 512) -> Breaths:
    """Return at most `max_count` breaths, evenly spaced over `breaths`."""
    return breaths.take(get_strided_slice(len(breaths), max_count))
