"""The input of a feature function: a block of complete breaths, without their pressures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from vpp.data.breaths import Breaths

MAX_BLOCK_ROWS = 32_768  # keeps a feature's temporary arrays in the CPU cache


@dataclass(frozen=True)
class Block:
    """Breaths of equal length. Every array is float64."""

    resistance: np.ndarray  # (breaths,)
    compliance: np.ndarray  # (breaths,)
    time_step: np.ndarray  # (breaths, steps)
    u_in: np.ndarray  # (breaths, steps)
    u_out: np.ndarray  # (breaths, steps)
    # The recipe's `extra_columns` by name, each (breaths, steps).
    extra: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def dt(self) -> np.ndarray:
        """(breaths, steps): the seconds since the previous step; 0 at the first step."""
        return np.diff(self.time_step, axis=1, prepend=self.time_step[:, :1])


# A feature returns named columns, each of shape (breaths, steps) or (breaths,).
Columns = dict[str, np.ndarray]
Feature = Callable[[Block], Columns]


def shift_steps(values: np.ndarray, lag: int) -> np.ndarray:
    """Return `values[:, t − lag]` at each step t, or 0 where that is outside the breath."""
    shifted = np.zeros_like(values)
    if lag > 0:
        shifted[:, lag:] = values[:, :-lag]
    else:
        shifted[:, :lag] = values[:, -lag:]
    return shifted


def iterate_blocks(
    breaths: Breaths, extra_columns: Sequence[str] = ()
) -> Iterator[tuple[np.ndarray, Block]]:
    """Yield (indices into `breaths`, block) pairs. Blocks group by length, so none is padded."""
    for length in np.unique(breaths.length):
        same_length_indices = np.flatnonzero(breaths.length == length)
        block_size = max(1, MAX_BLOCK_ROWS // length)
        for start in range(0, len(same_length_indices), block_size):
            indices = same_length_indices[start : start + block_size]
            rows = breaths.bounds[indices, None] + np.arange(length)
            yield (
                indices,
                Block(
                    resistance=breaths.resistance[indices],
                    compliance=breaths.compliance[indices],
                    time_step=breaths.time_step[rows],
                    u_in=breaths.u_in[rows],
                    u_out=breaths.u_out[rows].astype(np.float64),
                    extra={name: breaths.extra[name][rows] for name in extra_columns},
                ),
            )
