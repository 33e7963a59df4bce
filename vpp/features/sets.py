"""The feature sets that a recipe's `features` selects, and their mix with users' features."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256

import numpy as np

from vpp.data.breaths import EXTRA_PREFIX
from vpp.features import definitions
from vpp.features.block import Block, Columns, Feature
from vpp.features.user_features import UserFeature
from vpp.user_code import UserCodeError

FEATURE_SETS: dict[str, list[Feature]] = {
    "raw": [definitions.get_raw_columns, definitions.encode_lung],
    "compact": [
        definitions.get_raw_columns,
        definitions.compute_dt,
        definitions.compute_valve_opening,
        partial(definitions.compute_lags, max_lag=2),
        partial(definitions.compute_differences, max_lag=1),
        definitions.compute_linear_lung_terms,
        definitions.encode_lung,
        definitions.encode_lung_pairs,
    ],
    "timing": [definitions.get_raw_columns, definitions.compute_timing_statistics],
    "winners": [
        definitions.get_raw_columns,
        definitions.compute_dt,
        partial(definitions.compute_lags, max_lag=4),
        partial(definitions.compute_differences, max_lag=4),
        definitions.compute_cumulative_sums,
        definitions.compute_breath_statistics,
        definitions.encode_lung,
        definitions.encode_lung_pairs,
    ],
    "autoencoder": [
        definitions.get_raw_columns,
        definitions.compute_step_index,
        definitions.compute_ratios,
        definitions.compute_rolling_mean,
        partial(definitions.compute_lags, max_lag=7),
        definitions.compute_time_weighted_sums,
        definitions.compute_phase_statistics,
        definitions.compute_conductance,
        definitions.encode_lung,
    ],
}


@dataclass(frozen=True)
class FeatureSet:
    """Everything that determines a network's input columns."""

    parts: tuple[str | UserFeature, ...]  # a string is a key of FEATURE_SETS
    extra_columns: tuple[str, ...] = ()
    # For a model's probe, whose simulated breaths may be outside the domain of a user's function.
    zeroes_non_finite: bool = False

    @property
    def user_features(self) -> list[UserFeature]:
        return [part for part in self.parts if isinstance(part, UserFeature)]

    @property
    def key(self) -> str:
        """A name for messages, cache keys and probes. It changes with users' code and options."""
        names = [
            part if isinstance(part, str) else f"{part.code.module}:{part.code.object_name}"
            for part in self.parts
        ]
        inputs = [(feature.code.digest, feature.options_json) for feature in self.user_features]
        if inputs or self.extra_columns:
            names.append(sha256(json.dumps([inputs, self.extra_columns]).encode()).hexdigest()[:32])
        return "+".join(names)

    def compute_columns(self, block: Block, breath_id: np.ndarray, window: int) -> Columns:
        """Return the columns of `block`. Users' values must be finite in its first `window` steps.

        `breath_id` identifies the block's breaths in errors.
        """
        columns: Columns = {}
        for part in self.parts:
            if isinstance(part, str):  # built-in sets agree on the columns that they have in common
                for feature in FEATURE_SETS[part]:
                    columns |= feature(block)
        columns |= {EXTRA_PREFIX + name: column for name, column in block.extra.items()}
        for user_feature in self.user_features:
            for name, column in user_feature.compute_columns(block).items():
                if name in columns:
                    raise user_feature.create_error(
                        f"must return new column names; got {name!r}, which `features` already has."
                    )
                if self.zeroes_non_finite:
                    column[~np.isfinite(column)] = 0
                user_feature.check_finite(name, column, breath_id, window)
                columns[name] = column
        return columns

    def check_same_columns(self, expected: Sequence[str], actual: Sequence[str]) -> None:
        """Raise UserCodeError if the column names `actual` of a block are not those `expected`."""
        if list(expected) != list(actual):
            functions = ", ".join(feature.code.reference for feature in self.user_features)
            changed = sorted(set(expected) ^ set(actual)) or list(actual)
            raise UserCodeError(
                f"{functions} must return the same columns for any breaths, in the same order and "
                f"with the same number of axes; got a change in {changed}."
            )
