"""The matcher's coverage and error counts for one file, accumulated over its shards."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.matcher import Matches
from vpp.matcher.batch import get_method_label
from vpp.rig import PRESSURE_STEP, is_on_sensor_grid

if TYPE_CHECKING:
    from vpp.matcher.precision_report import SavedPrecision

# Warning thresholds. At full precision, the rig's breaths match at over 80% of scored steps.
MIN_MATCHED_FRACTION = 0.3
MIN_BREATH_COUNT = 20  # with fewer breaths, a low matched fraction may be random
MAX_WRONG_FRACTION = 0.01  # of the matches; 1,000 times the matcher's target error rate


@dataclass
class MatchSummary:
    """Counts are of scored steps, unless noted otherwise."""

    breath_count: int = 0
    scored_count: int = 0
    matched_counts: Counter[str] = field(default_factory=Counter)  # by method
    wrong_counts: Counter[str] | None = None  # by method; None if the file has no pressures
    precision_counts: Counter["SavedPrecision"] = field(default_factory=Counter)  # of breaths
    is_off_grid: bool = False

    def add_shard(self, breaths: Breaths, matches: Matches) -> None:
        self.breath_count += len(breaths)
        self.scored_count += int(breaths.scored.sum())
        matched_mask = matches.matched & breaths.scored
        self.matched_counts += count_by_method(matches.method[matched_mask])
        self.precision_counts += matcher.count_precisions(breaths)
        if breaths.pressure is not None:
            wrong = count_by_method(
                matches.method[matched_mask & is_wrong_level(matches.pressure, breaths)]
            )
            self.wrong_counts = wrong + (self.wrong_counts or Counter())
            self.is_off_grid |= not is_on_sensor_grid(breaths.pressure)

    @property
    def matched_fraction(self) -> float:
        return self.matched_counts.total() / max(1, self.scored_count)

    @property
    def precision(self) -> "SavedPrecision":
        return matcher.describe_precision(self.precision_counts)

    @property
    def warnings(self) -> list[str]:
        if self.is_off_grid:
            return [
                "The file's pressures are off the rig's grid: rounded, in other units or from "
                "another sensor. Matches are on that grid, so they may not apply to these breaths."
            ]
        if (
            self.wrong_counts
            and self.wrong_counts.total() > MAX_WRONG_FRACTION * self.matched_counts.total()
        ):
            return [
                "Many matches differ from the file's pressures, which may be placeholders or be "
                "shifted relative to the inputs. `vpp doctor --train FILE` checks for a shift."
            ]
        has_low_coverage = (
            self.breath_count >= MIN_BREATH_COUNT and self.matched_fraction < MIN_MATCHED_FRACTION
        )
        if has_low_coverage and not self.precision.costs_matches:
            return [
                "Few steps matched, though no digits are missing. The inputs may be scaled, or "
                "come from another controller or another sensor."
            ]
        return []

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `vpp match --json`."""
        wrong = self.wrong_counts
        return {
            "breaths": self.breath_count,
            "scored_steps": self.scored_count,
            "matched": self.matched_counts.total(),
            "matched_share": self.matched_fraction,
            "wrong": None if wrong is None else wrong.total(),
            "by_method": {
                method: {"matched": count, "wrong": None if wrong is None else wrong[method]}
                for method, count in self.matched_counts.most_common()
            },
            "precision": self.precision.description,
            "precision_costs_matches": self.precision.costs_matches,
            "warnings": self.warnings,
        }


def is_wrong_level(pressure: np.ndarray, breaths: Breaths) -> np.ndarray:
    """Return (rows,): whether `pressure` is on another sensor level than `breaths.pressure`."""
    return np.abs(pressure - breaths.truth) > PRESSURE_STEP / 2


def count_by_method(methods: np.ndarray) -> Counter[str]:
    """Return the number of occurrences of each `Method` code in `methods`, by label."""
    counts = np.bincount(methods).tolist()
    return Counter({get_method_label(code): count for code, count in enumerate(counts) if count})
