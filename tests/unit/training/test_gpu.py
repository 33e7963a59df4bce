"""Tests that need a GPU. `make test-gpu` runs them without the fixtures in conftest.py."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from tests.support.networks import (
    BUILT_IN_NETWORKS,
    make_tiny_recipe,
    make_trainer,
    train_to_completion,
)
from vpp.models import ARCHITECTURES
from vpp.predictor import Predictor
from vpp.simulator import simulate

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def make_gpu_trainer(name="quick", network_index=0, *, use_graph=True, **overrides):
    recipe = make_tiny_recipe(name, final_fit=False, **overrides)
    trainer = make_trainer(recipe, simulate(90), index=network_index * recipe.folds, device="cuda")
    if not use_graph:
        trainer.graphed_step = None
    return trainer


def train_and_get_losses(trainer):
    return [metrics.train_loss for metrics in train_to_completion(trainer).history]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gpu_training_reduces_mae_and_predictions_match_cpu(architecture, tmp_path):
    breaths = simulate(160)
    recipe = make_tiny_recipe(
        architecture=architecture, match=False, epochs=12, mixed_precision=True
    )
    trainer = train_to_completion(make_trainer(recipe, breaths, device="cuda"))
    assert trainer.graph_fallback_reason is None
    assert trainer.history[-1].validation_mae < 0.7 * trainer.history[0].validation_mae

    Predictor.assemble(recipe, [trainer.export_member()], breaths).save(tmp_path)
    cpu, gpu = (Predictor.load(tmp_path, device).predict(breaths) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.overridden, cpu.overridden, atol=0.05)


@pytest.mark.parametrize(("name", "network_index"), BUILT_IN_NETWORKS)
@pytest.mark.parametrize("dropout", [0, 0.2])
def test_graph_training_matches_eager_training(name, network_index, dropout):
    graphed, eager = (
        make_gpu_trainer(name, network_index, use_graph=flag, epochs=3, layers=2, dropout=dropout)
        for flag in (True, False)
    )
    losses = train_and_get_losses(graphed)
    assert graphed.graph_fallback_reason is None
    assert losses == pytest.approx(train_and_get_losses(eager), rel=0.01)


@pytest.mark.parametrize("dropout", [0, 0.2])
def test_paused_and_resumed_graph_training_matches_uninterrupted_training(dropout, tmp_path):
    original, resumed = (make_gpu_trainer(epochs=3, layers=2, dropout=dropout) for _ in range(2))
    original.continue_epoch()
    original.save_checkpoint(tmp_path / "checkpoint")
    resumed.restore_checkpoint(tmp_path / "checkpoint")
    while len(resumed.history) < 3:
        resumed.continue_epoch(deadline=0)
    assert train_and_get_losses(resumed) == pytest.approx(train_and_get_losses(original), rel=1e-4)


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "soap"])
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_checkpoint_resumes_on_other_device(devices, optimizer, tmp_path):
    recipe = make_tiny_recipe(optimizer=optimizer)
    original, resumed = (make_trainer(recipe, simulate(48), device=device) for device in devices)
    original.continue_epoch()
    original.save_checkpoint(tmp_path / "checkpoint")
    resumed.restore_checkpoint(tmp_path / "checkpoint")
    expected = train_to_completion(original).history[-1].validation_mae
    assert train_to_completion(resumed).history[-1].validation_mae == pytest.approx(
        expected, rel=0.2
    )


@pytest.mark.parametrize("use_graph", [True, False])
def test_steps_do_not_synchronize_with_gpu(use_graph):
    trainer = make_gpu_trainer(use_graph=use_graph, batch_size=4, mixed_precision=True)
    for _ in range(2):  # the start of the epoch, and its first step
        trainer.continue_epoch(deadline=0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(5):
            trainer.continue_epoch(deadline=0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert 0.3 < trainer.completed_epochs < 1


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_mixed_precision_gradients_match_float32(architecture):
    trainers = [
        make_gpu_trainer(architecture=architecture, match=False, layers=3, mixed_precision=flag)
        for flag in (True, False)
    ]
    for trainer in trainers:
        trainer.model.head.weight.data *= 1e-3  # so that unscaled float16 gradients would underflow
        trainer.train_batch(trainer.data.breaths)
    mixed, reference = (dict(trainer.model.named_parameters()) for trainer in trainers)
    for name in (name for name in mixed if "weight_hh" in name):
        assert (
            cosine_similarity(mixed[name].grad.flatten(), reference[name].grad.flatten(), 0, 0)
            > 0.98
        )


def read_value(module, inputs):
    inputs[0].sum().item()


def synchronize_device(module, inputs):
    torch.cuda.synchronize()  # CUDA itself rejects this, and invalidates the capture


def scale_by_host_counter(module, inputs):
    module.call_count = getattr(module, "call_count", 0) + 1
    return inputs[0] * module.call_count


@pytest.mark.parametrize(
    ("hook", "expected_reason"),
    [
        (read_value, "capture failed"),
        (scale_by_host_counter, "differs from an eager step"),
        (synchronize_device, "capture failed"),
    ],
)
def test_uncapturable_network_trains_eagerly(hook, expected_reason):
    trainer, later_trainer = make_gpu_trainer(), make_gpu_trainer()
    trainer.model.body.register_forward_pre_hook(hook)
    losses, later_losses = train_and_get_losses(trainer), train_and_get_losses(later_trainer)
    assert expected_reason in trainer.graph_fallback_reason
    assert later_trainer.graph_fallback_reason is None
    if hook is not scale_by_host_counter:
        assert losses == pytest.approx(later_losses, rel=1e-3)
