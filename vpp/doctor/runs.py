"""Checks of a finished run's learning curves and out-of-fold predictions."""

from collections.abc import Iterator, Sequence

import numpy as np

from vpp.data.breaths import Breaths
from vpp.doctor.baseline import check_baseline
from vpp.doctor.finding import Finding
from vpp.doctor.shift import check_shift
from vpp.evaluation.run_record import RunRecord, TrialRecord
from vpp.inference.prediction import Prediction


def check_run(record: RunRecord, breaths: Breaths, prediction: Prediction) -> Iterator[Finding]:
    """Yield the findings for `record`, given its training `breaths` and their `prediction`."""
    curve_findings = [check_divergence(record.trials), check_overfitting(record.trials)]
    yield from curve_findings
    unmatched_pressure = np.where(prediction.matched, np.nan, prediction.pressure)
    advice = "Run `vpp doctor --train FILE` to see whether the file or the network causes it."
    yield check_shift("run alignment", "unmatched predictions", breaths, unmatched_pressure, advice)
    yield check_baseline(
        breaths, prediction, _format_baseline_advice(record.trials, curve_findings)
    )


def check_divergence(trials: Sequence[TrialRecord]) -> Finding:
    """Return a failure if the training MAE of any of `trials` ends at over twice its minimum."""
    if not trials:
        return Finding("divergence", "skip", "This run has no learning curves.")
    curves = {trial.name: np.array(trial.curves["train_mae"]) for trial in trials}
    # The negated comparison makes NaN count as divergence.
    diverged = [name for name, curve in curves.items() if not curve[-1] <= 2 * curve.min()]
    if not diverged:
        return Finding("divergence", "ok", "Every trial ended near its minimum training MAE.")
    curve = curves[diverged[0]]
    detail = (
        f"{len(diverged)} of {len(trials)} trials diverged. The training MAE of {diverged[0]} "
        f"rose from {np.fmin.reduce(curve):.3g} to {curve[-1]:.3g}."
    )
    return Finding("divergence", "fail", detail, "Lower learning_rate, or set clip_gradient.")


def check_overfitting(trials: Sequence[TrialRecord]) -> Finding:
    """Return a warning if a network's validation MAE ends far above its training MAE.

    It uses medians over each network's `trials`, since a training MAE is from a small sample.
    """
    maes_by_network: dict[str, list[tuple[float, float, float]]] = {}
    for trial in trials:
        train_curve, validation_curve = trial.curves["train_mae"], trial.curves["validation_mae"]
        if np.isfinite(validation_curve[-1]):
            maes = (train_curve[-1], validation_curve[-1], min(validation_curve))
            maes_by_network.setdefault(trial.name.rsplit("-", 2)[0], []).append(maes)
    if not maes_by_network:
        return Finding("overfitting", "skip", "No trial has a validation MAE.")
    details = []
    for network, trial_maes in maes_by_network.items():
        train_mae, final_mae, min_mae = np.median(trial_maes, axis=0)
        details.append(
            f"{network} ends at a training MAE of {train_mae:.3g} and a validation MAE of "
            f"{final_mae:.3g} (minimum {min_mae:.3g})."
        )
        has_risen = final_mae > 1.15 * min_mae and final_mae > 1.3 * train_mae
        if has_risen or final_mae > 2 * train_mae:
            advice = "It overfits. Add breaths, raise dropout or weight_decay, or lower epochs."
            return Finding("overfitting", "warn", details[-1], advice)
    return Finding("overfitting", "ok", " ".join(details))


def _format_baseline_advice(trials: Sequence[TrialRecord], curve_findings: list[Finding]) -> str:
    """Return the likely cause of a high MAE: a fault in `curve_findings`, or undertraining."""
    if faults := [finding.check for finding in curve_findings if finding.advice]:
        return f"Fix the {' and '.join(faults)} first."
    advice = "Raise epochs, or search hyperparameters with `vpp tune`."
    if not trials:
        return f"They may be undertrained. {advice}"
    epoch_count = min(len(trial.curves["train_mae"]) for trial in trials)
    return (
        f"They neither diverge nor overfit, so they are probably undertrained at "
        f"epochs={epoch_count}. {advice}"
    )
