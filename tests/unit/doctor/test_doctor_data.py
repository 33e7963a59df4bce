"""Each check passes valid data and identifies an injected fault."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from vpp.data.breaths import Breaths
from vpp.doctor.data import check_data
from vpp.doctor.machine import Machine, check_devices
from vpp.simulator import simulate

TRAIN, TEST = simulate(40, seed=1), simulate(12, seed=2).without_pressure()


def collect_faults(train=TRAIN, test=TEST):
    return {
        f.check: f"{f.verdict}: {f.detail} {f.advice}" for f in check_data(train, test) if f.advice
    }


def test_valid_data_passes_all_checks():
    assert {finding.verdict for finding in check_data(TRAIN, TEST)} == {"ok"}


@pytest.mark.parametrize(
    ("change", "check", "expected_text"),
    [
        ({"u_in": np.log1p(TEST.u_in)}, "ranges (test)", "u_in ends the exhale's refill at 1.79"),
        ({"time_step": TEST.time_step / 2.7}, "ranges (test)", "time_step advances by 0.01"),
        ({"time_step": TEST.time_step + 60}, "ranges (test)", "time_step starts at 60"),
        ({"u_out": ~TEST.u_out}, "ranges (test)", "u_out starts with 1"),
        ({"u_in": TEST.u_in.round(3)}, "precision (test)", "3 decimals"),
        ({"u_in": TEST.u_in.astype(np.float32).astype(float)}, "precision (test)", "float32"),
    ],
)
def test_check_data_reports_altered_test_columns(change, check, expected_text):
    faults = collect_faults(test=replace(TEST, **change))
    assert expected_text in faults[check]


def test_check_sensor_warns_for_off_grid_pressures():
    assert (
        "off the rig's grid"
        in collect_faults(replace(TRAIN, pressure=TRAIN.pressure * 0.98))["sensor"]
    )


@pytest.mark.parametrize(("shift", "expected_text"), [(1, "1 step later"), (-2, "2 steps earlier")])
def test_check_label_alignment_fails_for_shifted_pressures(shift, expected_text):
    faults = collect_faults(replace(TRAIN, pressure=np.roll(TRAIN.pressure, shift)))
    assert faults["label alignment"].startswith("fail")
    assert expected_text in faults["label alignment"]


def test_check_shared_breaths_ignores_breath_id():
    copies = replace(TRAIN.take(slice(3)).without_pressure(), breath_id=np.array([70, 71, 72]))
    faults = collect_faults(test=Breaths.concatenate([TEST, copies]))["shared breaths"]
    assert "3 of 15 test breaths" in faults
    assert "breath_id 70" in faults


def test_check_shared_breaths_ignores_constant_u_in():
    closed = replace(TRAIN, u_in=np.zeros_like(TRAIN.u_in))
    assert "shared breaths" not in collect_faults(closed, closed)


def test_check_devices_warns_for_driver_without_gpu():
    laptop = Machine(cores=2, memory=10**10)
    assert check_devices(laptop).verdict == "ok"
    assert "CUDA build" in check_devices(laptop._replace(has_nvidia_driver=True)).advice


def test_check_devices_reports_old_driver(monkeypatch):
    def reject_driver(*arguments, **options):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    # A CUDA build counts devices through NVML, and fails only when it initializes CUDA.
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", reject_driver)
    monkeypatch.setattr(torch.cuda, "init", reject_driver)
    machine = Machine.detect()._replace(has_nvidia_driver=True)
    finding = check_devices(machine)
    assert (machine.device, finding.verdict) == ("cpu", "warn")
    assert "driver on your system is too old" in finding.advice
