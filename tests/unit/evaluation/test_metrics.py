from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest

from vpp.errors import InputError
from vpp.evaluation.metrics import compute_mae, compute_mae_by_lung, evaluate_prediction
from vpp.inference.prediction import Prediction
from vpp.simulator import simulate


def test_mae_matches_pandas_reference():
    breaths = simulate(40)
    predicted = np.random.default_rng(0).normal(breaths.pressure)
    inhale = pd.DataFrame(
        {
            "R": breaths.repeat_per_step(breaths.resistance),
            "C": breaths.repeat_per_step(breaths.compliance),
            "error": abs(predicted - breaths.pressure),
        }
    )[~breaths.u_out]
    by_lung = inhale.groupby(["R", "C"]).error.agg(["size", "mean"]).reset_index()
    assert compute_mae(breaths, predicted) == pytest.approx(inhale.error.mean())
    np.testing.assert_allclose([*map(astuple, compute_mae_by_lung(breaths, predicted))], by_lung)


def test_mae_rejects_breaths_without_inhale():
    breaths = simulate(2)
    with pytest.raises(InputError, match="requires a row with u_out = 0"):
        compute_mae(replace(breaths, u_out=np.ones_like(breaths.u_out)), breaths.pressure)


def test_evaluation_counts_scored_steps_only():
    breaths = simulate(40)
    matched, has_low_compliance = (
        breaths.step % 2 == 0,
        breaths.repeat_per_step(breaths.compliance == 10),
    )
    base_pressure = breaths.truth + 100 * breaths.u_out
    prediction = Prediction(
        length=breaths.length,
        base_pressure=base_pressure + 3,
        overridden=base_pressure - 2,
        snapped=base_pressure + 1,
        pressure=base_pressure + (has_low_compliance & ~matched),
        method=matched.astype(np.int8),
    )
    result = evaluate_prediction(breaths, prediction)
    assert list(result.by_stage.values()) == pytest.approx([3, 2, 1, result.mae])
    assert result.matched_share == matched[breaths.scored].mean()
    assert result.unmatched_mae == pytest.approx(
        has_low_compliance[breaths.scored & ~matched].mean()
    )
    assert result.mae == pytest.approx(result.unmatched_mae * (1 - result.matched_share))
    assert all((lung.mae > 0) == (lung.compliance == 10) for lung in result.by_lung)
