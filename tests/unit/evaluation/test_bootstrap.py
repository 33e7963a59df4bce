import tracemalloc

import numpy as np
import pytest

from vpp.errors import InputError
from vpp.evaluation.bootstrap import bootstrap_mae_difference


def test_interval_matches_normal_approximation_and_is_seeded():
    rng = np.random.default_rng(0)
    baseline, step_counts = rng.uniform(20, 200, 2000), np.full(2000, 30)
    candidate = baseline + rng.normal(-0.3, 1, 2000)

    result = bootstrap_mae_difference(candidate, baseline, step_counts)

    differences = (candidate - baseline) / 30
    assert result.difference == pytest.approx(differences.mean())
    assert result.high - result.low == pytest.approx(3.92 * differences.std() / 2000**0.5, rel=0.1)
    assert result.is_improvement
    assert not bootstrap_mae_difference(baseline, candidate, step_counts).is_improvement
    assert result == bootstrap_mae_difference(candidate, baseline, step_counts)


def test_improvement_on_one_breath_is_not_significant():
    baseline, step_counts = np.full(100, 30.0), np.full(100, 30)
    candidate = np.r_[0, baseline[1:]]

    result = bootstrap_mae_difference(candidate, baseline, step_counts)

    assert result.difference == pytest.approx(-0.01)
    assert not result.is_improvement
    assert not bootstrap_mae_difference(candidate[:1], baseline[:1], step_counts[:1]).is_improvement


def test_difference_with_mixed_sign_across_folds_is_not_significant():
    folds, step_counts, baseline = np.arange(1000) % 5, np.full(1000, 30), np.full(1000, 30.0)
    mixed = baseline + np.array([-3, -2, -2, 1, 2])[folds]
    consistent = baseline + np.array([-3, -2, -2, -1, -2])[folds]

    assert bootstrap_mae_difference(mixed, baseline, step_counts).is_improvement
    assert not bootstrap_mae_difference(mixed, baseline, step_counts, folds=folds).is_improvement
    assert bootstrap_mae_difference(consistent, baseline, step_counts, folds=folds).is_improvement


def test_bootstrap_memory_is_bounded():
    errors = np.ones(10_000)
    tracemalloc.start()
    bootstrap_mae_difference(errors, errors, errors)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 40e6  # all resamples at once would take 320 MB


@pytest.mark.parametrize("step_counts", [np.ones(2), np.zeros(3)])
def test_invalid_step_counts_are_rejected(step_counts):
    with pytest.raises(InputError, match="step_counts"):
        bootstrap_mae_difference(np.ones(3), np.ones(3), step_counts)
