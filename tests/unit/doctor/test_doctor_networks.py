"""Each check passes a valid network and identifies an injected fault."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from vpp.doctor import networks
from vpp.doctor.machine import Machine
from vpp.features import build_examples
from vpp.inference.exhale import ExhaleCurve
from vpp.models.model import PressureModel
from vpp.models.scaler import Scaler
from vpp.recipes import load_recipe
from vpp.simulator import simulate

TRAIN = simulate(24)
LAPTOP = Machine(cores=2, memory=8 * 10**9)


@pytest.fixture(autouse=True)
def limit_step_count(monkeypatch):
    monkeypatch.setattr(networks, "MAX_STEPS", 150)


def run_checks(machine=LAPTOP, timeout_seconds=60, **overrides):
    small_network = {"width": 16, "layers": 1, "learning_rate": 0.02, "optimizer": "adamw"}
    recipe = load_recipe("gru", small_network | {"epochs": 5, "batch_size": 16} | overrides)
    findings = networks.check_networks(recipe, TRAIN, 0, machine, timeout_seconds)
    return {finding.check.partition(" (")[0]: finding for finding in findings}


def inject_model_fault(monkeypatch, inject_fault):
    build = PressureModel.__init__

    def build_faulty(model, *arguments):
        build(model, *arguments)
        inject_fault(model)

    monkeypatch.setattr(PressureModel, "__init__", build_faulty)


def test_valid_network_passes_all_checks():
    assert [finding.verdict for finding in run_checks().values()] == ["ok"] * 6


def test_check_scaling_fails_for_non_invertible_scaler(monkeypatch):
    monkeypatch.setattr(Scaler, "invert", lambda scaler, scaled: scaled * scaler.spread)
    finding = run_checks(timeout_seconds=0)["scaling"]
    assert (finding.verdict, finding.detail) == ("fail", "Scaling is not invertible for time_step.")


def test_check_gradients_fails_for_unused_layer(monkeypatch):
    inject_model_fault(monkeypatch, lambda model: model.add_module("unused", torch.nn.Linear(2, 2)))
    finding = run_checks(timeout_seconds=0)["gradients"]
    assert finding.verdict == "fail"
    assert "unused.weight" in finding.detail


def test_check_gradients_reports_non_finite_gradient(monkeypatch):
    inject_model_fault(monkeypatch, lambda model: model.head.bias.register_hook(lambda g: g / 0))
    assert "not finite" in run_checks(timeout_seconds=0)["gradients"].detail


@pytest.mark.parametrize(
    ("learning_rate", "expected_advice"), [(1e-9, "cannot overfit"), (1000, "diverges")]
)
def test_check_overfits_one_batch_fails_for_extreme_learning_rate(learning_rate, expected_advice):
    finding = run_checks(learning_rate=learning_rate)["overfit one batch"]
    assert finding.verdict == "fail"
    assert expected_advice in finding.advice


def test_check_overfits_one_batch_skips_on_timeout():
    assert run_checks(timeout_seconds=0)["overfit one batch"].verdict == "skip"


def test_check_alignment_fails_for_shifted_predictions(monkeypatch):
    extend = ExhaleCurve.extend
    monkeypatch.setattr(ExhaleCurve, "extend", lambda *arguments: np.roll(extend(*arguments), 1))
    finding = run_checks(timeout_seconds=0)["prediction alignment"]
    assert finding.verdict == "fail"
    assert "1 step earlier" in finding.detail


def test_check_alignment_fails_for_shifted_labels(monkeypatch):
    def build_shifted(*arguments):
        examples = build_examples(*arguments)
        return replace(examples, pressure=np.roll(examples.pressure, -1, axis=1))

    monkeypatch.setattr(networks, "build_examples", build_shifted)
    finding = run_checks(timeout_seconds=0)["prediction alignment"]
    assert finding.verdict == "fail"
    assert "labels are shifted" in finding.detail


def test_check_memory_fails_for_oversized_batch():
    breaths, machine = simulate(4000), LAPTOP._replace(memory=2 * 10**9)
    verdicts = []
    for batch_size in (16, 4000):
        recipe = load_recipe("gru", {"width": 128, "batch_size": batch_size, "match": False})
        findings = networks.check_networks(recipe, breaths, 0, machine, timeout_seconds=0)
        verdicts += [finding.verdict for finding in findings if finding.check == "memory"]
    assert verdicts == ["ok", "fail"]


def test_check_running_time_warns_above_limit():
    finding = run_checks(timeout_seconds=0, epochs=10**6, seeds=1000)["running time"]
    assert finding.verdict == "warn"
    assert "Lower epochs" in finding.advice
