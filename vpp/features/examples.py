"""Features, matches and labels over a fixed window of each breath."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from vpp.data.breaths import Breaths
from vpp.features.block import iterate_blocks
from vpp.features.duplicates import compute_fingerprints
from vpp.features.sets import FeatureSet
from vpp.matcher.matches import Matches
from vpp.rig import U_IN_MAX
from vpp.serialization import load_arrays, save_arrays

MAX_WINDOW = 1024


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """One row for each breath. Values are unscaled float32, and steps past its end are zero."""

    names: list[str]  # of the columns of `per_step`, then of `per_breath`
    per_step: np.ndarray  # (breaths, window, columns)
    per_breath: np.ndarray  # (breaths, columns)
    scored: np.ndarray  # (breaths, window) bool
    clipped: np.ndarray  # (breaths, window) bool: u_in is 0 or U_IN_MAX
    pressure: np.ndarray  # (breaths, window): the labels, NaN where there is none

    decoded: np.ndarray  # (breaths, window, 3): matched pressure, lower and upper bound, or NaN
    controller: np.ndarray  # (breaths, 4): kp, ki, target and clock offset, or NaN

    breath_id: np.ndarray  # (breaths,) int64
    lung: np.ndarray  # (breaths, 2): R and C
    fingerprint: np.ndarray  # identifies duplicate breaths; see `vpp.features.duplicates`
    fold: np.ndarray | None = None  # (breaths,): the values of the recipe's `fold_column`

    def __len__(self) -> int:
        return len(self.breath_id)

    @property
    def matched_fraction(self) -> float:
        """The fraction of the scored steps that have a match."""
        matched_count = (self.scored & ~np.isnan(self.decoded[..., 0])).sum()
        return int(matched_count) / max(1, int(self.scored.sum()))

    def get_columns(self) -> dict[str, np.ndarray]:
        """Return each feature column by name, with shape (breaths, window) or (breaths,)."""
        columns = [*np.moveaxis(self.per_step, 2, 0), *self.per_breath.T]
        return dict(zip(self.names, columns, strict=True))

    def save(self, path: Path) -> None:
        """Write the examples to the safetensors file `path`."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: value for name, value in arrays.items() if value is not None}
        names = arrays.pop("names")
        save_arrays(path, arrays, {"names": names})

    @classmethod
    def load(cls, path: Path) -> Self:
        """Return the examples that `save` wrote to `path`."""
        arrays, header = load_arrays(path)
        return cls(names=header["names"], **arrays)


def choose_window(breaths: Breaths, min_window: int) -> int:
    """Return the longest inhale in `breaths`: at least `min_window`, at most twice the median."""
    inhale_lengths = np.maximum.reduceat((breaths.step + 1) * breaths.scored, breaths.bounds[:-1])
    return max(
        min_window, int(min(inhale_lengths.max(), 2 * np.median(inhale_lengths), MAX_WINDOW))
    )


def build_examples(
    breaths: Breaths,
    matches: Matches | None,
    features: str | list[str] | FeatureSet,
    window: int,
    column_names: Sequence[str] | None = None,
) -> Examples:
    """Compute the set `features` on whole breaths, then truncate its columns to `window` steps.

    Strings name built-in sets. `column_names` selects and orders columns of the set. By
    default, all are returned.
    """
    if not isinstance(features, FeatureSet):
        features = FeatureSet((features,) if isinstance(features, str) else tuple(features))
    names, per_step, per_breath = _compute_features(breaths, features, window, column_names)
    if breaths.pressure is None:
        pressure = np.full((len(breaths), window), np.nan, np.float32)
    else:
        pressure = breaths.pad_to_window(breaths.pressure, window, np.nan).astype(np.float32)
    decoded = np.full((len(breaths), window, 3), np.nan, np.float32)
    controller = np.full((len(breaths), 4), np.nan, np.float32)
    if matches is not None:
        for index, column in enumerate([matches.pressure, matches.lower, matches.upper]):
            decoded[..., index] = breaths.pad_to_window(column, window, np.nan)
        decoded[np.isinf(decoded)] = np.nan
        controller[:] = np.stack([matches.kp, matches.ki, matches.target, matches.clock_offset], 1)
    return Examples(
        names=names,
        per_step=per_step,
        per_breath=per_breath,
        scored=breaths.pad_to_window(breaths.scored, window),
        clipped=breaths.pad_to_window((breaths.u_in <= 0) | (breaths.u_in >= U_IN_MAX), window),
        pressure=pressure,
        decoded=decoded,
        controller=controller,
        breath_id=breaths.breath_id,
        lung=np.stack([breaths.resistance, breaths.compliance], axis=1),
        fingerprint=compute_fingerprints(breaths),
        fold=breaths.fold,
    )


def _compute_features(
    breaths: Breaths, feature_set: FeatureSet, window: int, column_names: Sequence[str] | None
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the `names`, `per_step` and `per_breath` fields of `Examples`."""
    blocks = iterate_blocks(breaths, feature_set.extra_columns)
    for block_index, (indices, block) in enumerate(blocks):
        columns = feature_set.compute_columns(block, breaths.breath_id[indices], window)
        if column_names is not None:
            feature_set.check_same_columns(column_names, [n for n in column_names if n in columns])
            columns = {name: columns[name] for name in column_names}
        step_columns = {
            name: column[:, :window] for name, column in columns.items() if column.ndim == 2
        }
        breath_columns = {name: column for name, column in columns.items() if column.ndim == 1}
        if block_index == 0:
            step_names, breath_names = list(step_columns), list(breath_columns)
            per_step = np.zeros((len(breaths), window, len(step_columns)), np.float32)
            per_breath = np.zeros((len(breaths), len(breath_columns)), np.float32)
        feature_set.check_same_columns(step_names, list(step_columns))
        feature_set.check_same_columns(breath_names, list(breath_columns))
        if step_columns:
            stacked = np.array(list(step_columns.values()), np.float32)  # (columns, breaths, steps)
            per_step[indices, : stacked.shape[2]] = stacked.transpose(1, 2, 0)
        if breath_columns:
            per_breath[indices] = np.transpose(list(breath_columns.values()))
    return step_names + breath_names, per_step, per_breath
