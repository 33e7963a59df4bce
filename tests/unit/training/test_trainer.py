from dataclasses import replace
from math import isnan

import numpy as np
import pytest
import torch

from tests.support.networks import (
    has_equal_weights,
    make_tiny_recipe,
    make_trainer,
    train_to_completion,
)
from vpp.errors import RunError
from vpp.inference.member import Member
from vpp.recipes import list_built_in_recipes
from vpp.simulator import simulate
from vpp.training.data import SAMPLING_WEIGHT_PER_HARD_STEP
from vpp.training.losses import compute_loss
from vpp.training.masking import mask_matches
from vpp.training.schedules import compute_learning_rate_factor


@pytest.fixture(scope="module")
def breaths():
    return simulate(48)


def test_training_is_deterministic_and_independent_of_global_rng(breaths):
    recipe = make_tiny_recipe(dropout=0.1, layers=2)
    first = train_to_completion(make_trainer(recipe, breaths))
    other_seed = train_to_completion(
        make_trainer(make_tiny_recipe(dropout=0.1, layers=2, first_seed=1), breaths)
    )
    torch.manual_seed(99)
    global_rng_state = torch.get_rng_state()
    assert has_equal_weights(first, train_to_completion(make_trainer(recipe, breaths)))
    assert not has_equal_weights(first, other_seed)
    assert torch.get_rng_state().equal(global_rng_state)


@pytest.mark.parametrize(
    ("name", "index"), [*((name, 0) for name in list_built_in_recipes()), ("winners", -1)]
)
def test_resumed_trial_equals_uninterrupted_trial(breaths, name, index, tmp_path):
    recipe = make_tiny_recipe(name, epochs=3, dropout=0.1, batch_size=6)
    uninterrupted, resumed = (
        make_trainer(recipe, breaths, simulate(9, 1), index) for _ in range(2)
    )
    next(uninterrupted.train_epochs())
    uninterrupted.save_checkpoint(tmp_path / "checkpoint")
    resumed.restore_checkpoint(tmp_path / "checkpoint")
    assert [metrics.epoch for metrics in resumed.train_epochs()] == [2, 3]
    assert has_equal_weights(train_to_completion(uninterrupted), resumed)
    assert uninterrupted.history == resumed.history


def test_paused_epochs_report_progress_and_equal_uninterrupted_epochs(breaths):
    recipe = make_tiny_recipe(dropout=0.1, layers=2, batch_size=7)
    paused, progress = make_trainer(recipe, breaths), []
    while len(paused.history) < 2:
        paused.continue_epoch(deadline=0)
        progress.append(paused.completed_epochs)
        torch.rand(3)
    uninterrupted = train_to_completion(make_trainer(recipe, breaths))
    assert has_equal_weights(paused, uninterrupted)
    assert paused.history == uninterrupted.history
    assert progress == sorted(progress)
    assert (progress[-1], max(np.diff(progress)) < 0.2) == (2, True)


def test_restore_checkpoint_rejects_other_trial(breaths, tmp_path):
    make_trainer(make_tiny_recipe(), breaths).save_checkpoint(tmp_path / "checkpoint")
    with pytest.raises(RunError, match="different trial config"):
        make_trainer(make_tiny_recipe(), breaths, index=1).restore_checkpoint(
            tmp_path / "checkpoint"
        )


@pytest.mark.parametrize("name", ["quick", "gru"])
def test_diverged_trial_raises_and_exports_no_member(breaths, name):
    trainer = make_trainer(make_tiny_recipe(name, learning_rate=1e30), breaths)
    with pytest.raises(RunError, match=r"fold0-seed0 diverged"):
        train_to_completion(trainer)
    with pytest.raises(RunError, match="diverged"):
        trainer.export_member()


def test_final_fit_trains_on_all_breaths(breaths):
    trainer = train_to_completion(make_trainer(make_tiny_recipe(final_fit=True), breaths, index=-1))
    assert len(trainer.data.train_indices) == len(breaths)
    assert len(trainer.export_member().held_out) == 0
    assert isnan(trainer.history[-1].validation_mae)


def test_validation_mae_equals_competition_metric(breaths, tmp_path):
    trainer = train_to_completion(
        make_trainer(make_tiny_recipe(match=False, mixed_precision=False), breaths)
    )
    trainer.export_member().save(tmp_path / "member")
    member, indices = Member.load(tmp_path / "member"), trainer.data.held_out_indices.numpy()
    _, pressure = member.predict(trainer.data.breaths, indices)
    error = pressure - breaths.pad_to_window(breaths.truth, 32)[indices]
    expected = np.abs(error[breaths.pad_to_window(breaths.scored, 32)[indices]]).mean()
    assert trainer.history[-1].validation_mae == pytest.approx(expected, rel=1e-5)


def test_exhale_pressures_do_not_affect_weights(breaths):
    changed = replace(breaths, pressure=breaths.truth + 9 * breaths.u_out)
    assert has_equal_weights(
        *(
            train_to_completion(make_trainer(make_tiny_recipe(), train))
            for train in (breaths, changed)
        )
    )


@pytest.mark.parametrize(
    ("loss", "residual", "expected"),
    [("mae", 3, 3), ("mse", 3, 9), ("smooth_l1", 3, 2), ("smooth_l1", 1, 0.25)],
)
def test_loss_matches_definition(breaths, loss, residual, expected):
    trainer = make_trainer(make_tiny_recipe("gru", loss=loss), breaths)
    batch = trainer.data.breaths
    output = trainer.model(batch)._replace(
        base_pressure=batch.pressure + residual + 50 * ~batch.scored
    )
    assert compute_loss(output, batch, trainer.trial.network)[0].item() == pytest.approx(expected)


def test_mask_matches_only_removes_matches(breaths):
    batch = make_trainer(make_tiny_recipe(), breaths).data.breaths
    torch.manual_seed(0)
    masked_pressure = mask_matches(batch, fraction=1).matched_pressure
    is_kept = ~masked_pressure.isnan()
    assert masked_pressure[is_kept].equal(batch.matched_pressure[is_kept])
    assert 0.2 < is_kept.sum() / (~batch.matched_pressure.isnan()).sum() < 0.8
    torch.testing.assert_close(mask_matches(batch, fraction=0), batch, equal_nan=True)


def test_focus_on_gaps_samples_in_proportion_to_weights(breaths):
    data = make_trainer(make_tiny_recipe(), breaths).data
    torch.manual_seed(0)
    frequencies = (
        torch.cat([data.sample_epoch_indices() for _ in range(200)]).bincount(
            minlength=len(breaths)
        )
        / 200
    )
    hard_step_counts = (
        data.breaths.scored & (data.breaths.matched_pressure.isnan() | data.breaths.clipped)
    ).sum(1)
    weights = 1 + SAMPLING_WEIGHT_PER_HARD_STEP * hard_step_counts[data.train_indices]
    assert weights.max() > 3 * weights.min()
    torch.testing.assert_close(
        frequencies[data.train_indices], weights / weights.mean(), atol=0.15, rtol=0
    )
    assert not frequencies[data.held_out_indices].any()


def test_schedules_match_definitions():
    def compute_factors(schedule, points):
        return pytest.approx(
            [compute_learning_rate_factor(schedule, point, []) for point in points], abs=1e-9
        )

    assert compute_factors("one_cycle", [0, 0.3, 0.65, 1]) == [0.04, 1, 0.5, 0]
    assert compute_factors("linear", [0, 0.025, 0.05, 0.525, 1]) == [0.04, 0.54, 1, 0.5, 0]
    assert compute_factors("flat_cosine", [0, 0.75, 0.875, 1]) == [1, 1, 0.5, 0]
    assert compute_factors("warm_restarts", [0, 0.125, 0.25]) == [1, 0.5, 1]
    assert compute_factors("constant", [0, 1]) == [1, 1]
    plateau_factors = [
        compute_learning_rate_factor("plateau", 0, [1.0] * epoch_count)
        for epoch_count in (30, 31, 61)
    ]
    assert plateau_factors == pytest.approx([1, 0.6, 0.36])
    assert compute_learning_rate_factor("plateau", 0, list(range(100, 0, -1))) == 1
