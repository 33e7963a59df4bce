"""Synthetic predictions and run records, for tests of the report and the doctor."""

from datetime import UTC, datetime

import numpy as np

from vpp.evaluation.metrics import evaluate_prediction
from vpp.evaluation.run_record import RunRecord, TrialRecord
from vpp.inference.prediction import Prediction
from vpp.matcher import Method


def predict_with_noise(breaths, noise=0.1):
    """Return a prediction that matches every third step. Other errors have deviation `noise`."""
    matched = breaths.step % 3 == 0
    network_output = np.random.default_rng(0).normal(breaths.pressure, noise)
    pressure = np.where(matched, breaths.pressure, network_output)
    return Prediction(
        length=breaths.length,
        base_pressure=network_output,
        overridden=pressure,
        snapped=pressure,
        pressure=pressure,
        method=np.where(matched, Method.PI, 0).astype(np.int8),
    )


def make_trial_record(train_maes, validation_maes, name="lstm-fold0-seed0"):
    curves = {"train_loss": train_maes, "train_mae": train_maes, "validation_mae": validation_maes}
    return TrialRecord(name=name, curves=curves, seconds=75)


def make_run_record(breaths, prediction, **overrides):
    fields = {
        "name": "quick-1",
        "created": datetime(2021, 11, 3, tzinfo=UTC),
        "train": "train.csv",
        "recipe": "folds: 5\n",
        "data_hash": "d00d",
        "code_version": "c0de",
        "evaluation": evaluate_prediction(breaths, prediction),
        "trials": [make_trial_record([3, 1, 0.5], [3, 1.1, 0.6])],
        "timings": {"read": 1.0, "train": 90.0},
    }
    return RunRecord(**fields | overrides)
