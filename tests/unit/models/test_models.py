import numpy as np
import pytest
import torch
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from tests.support.networks import make_tiny_recipe, make_trainer, train_to_completion
from vpp.features import build_examples
from vpp.models import ARCHITECTURES
from vpp.models.batch import Batch
from vpp.models.gaps import DECAY_LENGTHS, GapFiller, compute_local_means, compute_match_features
from vpp.models.parts import build_keras_lstm
from vpp.models.scaler import Scaler
from vpp.simulator import simulate


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture_beats_constant_baseline(architecture):
    breaths = simulate(160)
    recipe = make_tiny_recipe(architecture=architecture, match=False, epochs=10, optimizer="adamw")
    trainer = train_to_completion(make_trainer(recipe, breaths))
    truth = breaths.truth[breaths.scored]
    assert trainer.history[-1].validation_mae < 0.6 * np.abs(truth - np.median(truth)).mean()


def test_autoencoder_reduces_reconstruction_mae():
    recipe = make_tiny_recipe("autoencoder", epochs=5, optimizer="adamw", learning_rate=0.01)
    history = train_to_completion(make_trainer(recipe, simulate(64))).history
    assert 0 < history[-1].rebuild_mae < 0.9 * history[0].rebuild_mae


def test_lstm_initialization_matches_keras():
    lstm = build_keras_lstm(input_size=5, width=8, layer_count=1)
    torch.testing.assert_close(lstm.weight_hh_l0.T @ lstm.weight_hh_l0, torch.eye(8))
    assert (lstm.bias_ih_l0 + lstm.bias_hh_l0).tolist() == [0] * 8 + [1] * 8 + [0] * 16


@pytest.mark.parametrize(
    ("kind", "reference"),
    [("standard", StandardScaler()), ("robust", RobustScaler()), ("minmax", MinMaxScaler((-1, 1)))],
)
def test_scaler_matches_scikit_learn_and_inverts(kind, reference):
    values = torch.tensor(np.random.default_rng(0).lognormal(size=(200, 3)), dtype=torch.float32)
    values[:, 2] = values[:, 2] > 3  # rare, so its quartiles coincide
    scaler = Scaler(3)
    scaler.fit(values, kind)
    np.testing.assert_allclose(scaler(values), reference.fit_transform(values), atol=1e-5)
    torch.testing.assert_close(scaler.invert(scaler(values)), values)


def make_partly_matched_batch(breath_count):
    """Return a batch whose matched fraction rises from 0 to 1 across breaths, and the mask."""
    batch = Batch.from_examples(build_examples(simulate(breath_count), None, "raw", 32))
    fractions = np.linspace(0, 1, breath_count)[:, None]
    is_matched = np.random.default_rng(0).random((breath_count, 32)) < fractions
    batch.decoded[..., 0] = batch.pressure.where(torch.from_numpy(is_matched), torch.nan)
    return batch, is_matched


def test_match_features_interpolate_linearly_between_matches():
    batch, is_matched = make_partly_matched_batch(50)
    inputs = compute_match_features(batch, Scaler(1), base_pressure=torch.zeros(50, 32))
    assert inputs.isfinite().all()
    for actual, pressure, mask in zip(
        inputs[..., 1], batch.pressure.numpy(), is_matched, strict=True
    ):
        steps = np.arange(32)
        expected = np.interp(steps, steps[mask], pressure[mask]) if mask.any() else 0
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_local_means_match_reference_loop():
    batch, is_matched = make_partly_matched_batch(8)
    means, steps = compute_local_means(batch.matched_pressure), np.arange(32)
    for breath, step in np.ndindex(8, 32):
        decays = [np.exp(-abs(steps - step) / length) for length in DECAY_LENGTHS]
        sides = [decay * side for decay in decays for side in (steps < step, steps > step)]
        weights = np.array([*sides, np.ones(32)]) * is_matched[breath]
        expected = weights @ batch.pressure[breath].numpy() / np.maximum(weights.sum(1), 1e-300)
        np.testing.assert_allclose(means[breath, step], expected, rtol=1e-4)


def test_untrained_gap_filler_removes_constant_residual():
    batch, is_matched = make_partly_matched_batch(20)
    filled = GapFiller(3, 8)(batch.pressure + 2, torch.zeros(20, 32, 3), batch, Scaler(1))
    is_interior_gap = (
        ~is_matched & (is_matched.cumsum(1) > 0) & (is_matched[:, ::-1].cumsum(1)[:, ::-1] > 0)
    )
    torch.testing.assert_close(filled[is_interior_gap], batch.pressure[is_interior_gap])


def test_mixed_precision_computes_head_in_float32():
    # Any processor can emulate bfloat16 for a GRU, but not for an LSTM.
    trainer = make_trainer(make_tiny_recipe(architecture="gru", match=False), simulate(20))
    model, hidden_states = trainer.model.eval(), []
    model.body.register_forward_hook(lambda _, __, encoded: hidden_states.append(encoded[0]))
    pressure = model(trainer.data.breaths, use_bfloat16=True).pressure
    expected = model.pressure_scaler.invert(model.head(hidden_states[0].float())[..., 0])
    torch.testing.assert_close(pressure, expected, rtol=0, atol=1e-5)
    assert not pressure.equal(model(trainer.data.breaths).pressure), "the body ran in float32"


def test_robust_scaler_bounds_outliers_of_nearly_constant_column():
    values = torch.cat([5 + torch.linspace(0, 1e-3, 95), torch.zeros(5)])[:, None]
    scaler = Scaler(1)
    scaler.fit(values, "robust")
    assert scaler(values).abs().max() < 100
