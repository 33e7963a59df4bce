"""The comparison of two finished runs: their settings, and their out-of-fold errors."""

import numpy as np
from pydantic import BaseModel

from tasks.runs.repository import FinishedRun
from tasks.runs.run_settings import SettingPair, find_differing_settings
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.evaluation.bootstrap import MaeDifference, bootstrap_mae_difference
from vpp.evaluation.metrics import sum_errors_by_breath


class RunScore(BaseModel):
    run: str
    cv_mae: float
    holdout_mae: float | None


class LungComparison(BaseModel):
    resistance: float
    compliance: float
    steps: int  # the number of scored steps
    first_mae: float
    second_mae: float
    mae_difference: float
    interval: tuple[float, float]


class Comparison(BaseModel):
    """The field names are `--json` keys. A difference is the second run's MAE minus the first's."""

    first: RunScore
    second: RunScore
    simulated: bool
    settings: dict[str, SettingPair]  # only those that differ
    mae_difference: float
    interval: tuple[float, float]  # 95%, from a paired bootstrap over breaths
    fold_interval: tuple[float, float]  # the champion rule's, which also resamples the folds
    significant: bool  # whether the champion rule would prefer one run to the other
    verdict: str
    by_lung: list[LungComparison]


def compare_runs(first: FinishedRun, second: FinishedRun) -> Comparison:
    """Return the comparison. Raise InputError unless the runs have the same training breaths."""
    records = first.migrated_record, second.migrated_record
    if records[0].data_hash != records[1].data_hash:
        raise InputError(
            "The runs must share their training breaths, or their MAEs are not comparable; "
            f"{first.name} ({records[0].train}) and {second.name} ({records[1].train}) were "
            "trained on different breaths. Give both runs one --holdout file to score instead."
        )
    breaths = second.breaths  # equal hashes imply equal values, in the same order
    (first_errors, step_counts), (second_errors, _) = (
        sum_errors_by_breath(breaths, run.load_out_of_fold_pressure()) for run in (first, second)
    )
    errors = second_errors, first_errors, step_counts
    overall = bootstrap_mae_difference(*errors)
    with_folds = bootstrap_mae_difference(*errors, folds=second.folds)
    is_same_method = records[0].method_hash == records[1].method_hash
    significant, verdict = _assess_significance(with_folds, is_same_method)
    first_score, second_score = (
        RunScore(run=record.name, cv_mae=record.evaluation.mae, holdout_mae=record.holdout_mae)
        for record in records
    )
    return Comparison(
        first=first_score,
        second=second_score,
        simulated=records[1].simulated,
        settings=find_differing_settings(*records),
        mae_difference=overall.difference,
        interval=(overall.low, overall.high),
        fold_interval=(with_folds.low, with_folds.high),
        significant=significant,
        verdict=verdict,
        by_lung=_compare_lungs(breaths, *errors),
    )


def _assess_significance(result: MaeDifference, is_same_method: bool) -> tuple[bool, str]:
    """Return whether the champion rule prefers either run, and the verdict as a sentence."""
    if is_same_method:
        return False, "Within seed noise: the runs differ only in the randomness of training."
    interval = (
        "with the folds resampled too, the 95% interval is "
        f"{result.low:+.4f} to {result.high:+.4f}."
    )
    if result.is_improvement or result.low > 0:
        better_run = "second" if result.is_improvement else "first"
        return True, f"The {better_run} run is better, beyond seed noise: {interval}"
    return False, f"Within seed noise: {interval}"


def _compare_lungs(
    breaths: Breaths, second_errors: np.ndarray, first_errors: np.ndarray, step_counts: np.ndarray
) -> list[LungComparison]:
    """Return a row for each (R, C) with a scored step. The arrays have one value per breath."""
    lung_by_breath = np.column_stack([breaths.resistance, breaths.compliance])
    comparisons = []
    for lung in np.unique(lung_by_breath[step_counts > 0], axis=0):
        mask = (lung_by_breath == lung).all(axis=1)
        step_count = int(step_counts[mask].sum())
        result = bootstrap_mae_difference(
            second_errors[mask], first_errors[mask], step_counts[mask]
        )
        comparisons.append(
            LungComparison(
                resistance=lung[0],
                compliance=lung[1],
                steps=step_count,
                first_mae=first_errors[mask].sum() / step_count,
                second_mae=second_errors[mask].sum() / step_count,
                mae_difference=result.difference,
                interval=(result.low, result.high),
            )
        )
    return comparisons
