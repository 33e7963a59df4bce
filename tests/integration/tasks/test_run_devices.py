"""A run reports the device and the precision that its trials really used."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from tasks.compute.cluster import Cluster
from tasks.storage import resolve_storage_path
from tasks.tracking.tracker import create_client
from tests.support.finished_run import make_trial_record
from tests.support.local_runs import publish_run, write_data


def test_run_reports_trial_devices_and_warns_of_unusable_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("VPP_MODEL_NAME", "devices")
    trials = [
        make_trial_record([2, 1], [2, 1]).model_copy(update=fields)
        for fields in (
            {"device": "cuda", "precision": "bfloat16", "reused": True},
            {"device": "cpu", "precision": "float32", "has_unusable_gpu": True},
        )
    ]
    store, train = resolve_storage_path(tmp_path / "store"), write_data(tmp_path / "train.csv")
    summary = publish_run(store, train, trials, epochs=1)

    client, report_file = create_client(), Path(summary.report)
    [version] = client.search_model_versions("name = 'devices'")
    for fields in (
        summary.model_dump(),
        json.loads(report_file.with_name("run.json").read_text()),
        client.get_run(version.run_id).data.tags,
    ):
        assert (fields["device"], fields["precision"]) == ("cpu, cuda", "bfloat16, float32")
    [warning] = summary.warnings
    assert warning.startswith("1 of 2 trials ran on the CPU")
    assert "does NOT apply" not in summary.format_rows()["Out-of-fold MAE"]
    assert warning in report_file.read_text()
    assert "cuda, bfloat16" in report_file.read_text()


@pytest.mark.parametrize(
    ("device", "expected"), [("auto", torch.cuda.is_available()), ("cpu", False), ("gpu", True)]
)
def test_cluster_predicts_gpu_use_without_starting_ray(device, expected, tmp_path):
    with ExitStack() as exit_stack:
        cluster = Cluster("job", device, resolve_storage_path(tmp_path / "lease"), exit_stack)
        assert cluster.will_use_gpus() == expected
        assert not cluster._connected
