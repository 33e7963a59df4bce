"""The rows of the report's tables."""

from typing import NamedTuple

import numpy as np

from vpp.data.breaths import Breaths
from vpp.inference.prediction import Prediction
from vpp.matcher.summary import count_by_method, is_wrong_level
from vpp.rig import U_IN_MAX

STAGE_NOTES = {
    "networks": "The ensemble alone, with matches masked",
    "match": "Matched steps substituted, and gaps corrected from them",
    "snap": "Rounded to the sensor's grid",
    "second match": "Matched again, with the ensemble as the prior",
}
METHOD_NOTES = {
    "proportional": "no integral term",
    "pi": "unsaturated PI control",
    "noise": "under added noise",
    "first_step": "from the clock",
    "gap": "across clipped steps",
    "ramp": "under a long ramp",
    "guided": "near the prior",
}


class StageRow(NamedTuple):
    name: str
    note: str
    mae: float
    change: float | None


class CoverageRow(NamedTuple):
    method: str
    note: str
    step_count: int
    mismatch_count: int


class UnmatchedRow(NamedTuple):
    category: str
    step_count: int
    mae: float
    error_fraction: float  # of the total absolute error


def build_stage_rows(mae_by_stage: dict[str, float]) -> list[StageRow]:
    """Return a row for each MAE in `mae_by_stage`, with its change from the previous stage."""
    changes = [None, *np.diff(list(mae_by_stage.values()))]
    return [
        StageRow(name, STAGE_NOTES.get(name, ""), mae, change)
        for (name, mae), change in zip(mae_by_stage.items(), changes, strict=True)
    ]


def build_coverage_rows(breaths: Breaths, prediction: Prediction) -> list[CoverageRow]:
    """Return a row for each method in `prediction`, by descending count of scored steps."""
    matched = breaths.scored & prediction.matched
    mismatch_counts = count_by_method(
        prediction.method[matched & is_wrong_level(prediction.pressure, breaths)]
    )
    return [
        CoverageRow(method, METHOD_NOTES.get(method, ""), step_count, mismatch_counts[method])
        for method, step_count in count_by_method(prediction.method[matched]).most_common()
    ]


def build_unmatched_rows(breaths: Breaths, prediction: Prediction) -> list[UnmatchedRow]:
    """Return a row for each category of unmatched step in `prediction`, by descending error.

    Each scored step of `breaths` counts in the first category that applies to it.
    """
    category_masks = {
        "In breaths with no match": ~breaths.repeat_per_step(
            np.logical_or.reduceat(prediction.matched, breaths.bounds[:-1])
        ),
        "The first step": breaths.step == 0,
        "u_in clipped at 0 or 100": (breaths.u_in == 0) | (breaths.u_in == U_IN_MAX),
        "Other unmatched steps": np.True_,
    }
    error = np.abs(prediction.pressure - breaths.truth)
    total_error = error[breaths.scored].sum() or 1
    remaining_mask, rows = breaths.scored & ~prediction.matched, []
    for category, category_mask in category_masks.items():
        if len(category_errors := error[remaining_mask & category_mask]):
            rows.append(
                UnmatchedRow(
                    category,
                    len(category_errors),
                    category_errors.mean(),
                    category_errors.sum() / total_error,
                )
            )
        remaining_mask &= ~category_mask
    return sorted(rows, key=lambda row: -row.error_fraction)
