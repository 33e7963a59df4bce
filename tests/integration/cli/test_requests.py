"""A flow's inputs are validated and read once, and before any server starts."""

from collections import Counter

import pytest
from prefect.utilities.callables import get_call_parameters

from flows.blend_runs import blend_runs
from flows.build_features import build_features
from flows.embedded_flow import start_run
from flows.predict_batch import predict_batch
from flows.requests import TrainingRequest
from flows.train_ensemble import train_ensemble
from flows.tune_recipe import tune_recipe
from tasks import stages
from tasks.storage import resolve_storage_path
from tasks.storage.leases import list_live_leases
from tasks.storage.s3 import S3Path
from vpp.errors import InputError
from vpp.recipes import dump_recipe, load_recipe

ONE_DOWNLOAD_EACH = {"recipe.yaml": 1, "train.csv": 1, "test.csv": 1}


@pytest.fixture
def parameters(small_data, bucket, tmp_path):
    """The parameters of a training run whose data and recipe are in S3."""
    directory = resolve_storage_path(bucket)
    resolve_storage_path(small_data).copy_directory_to(directory)
    (directory / "recipe.yaml").write_text(dump_recipe(load_recipe("quick")))
    keywords = {"data": bucket, "recipe": f"{bucket}/recipe.yaml", "store": str(tmp_path / "store")}
    return get_call_parameters(train_ensemble.fn, (), keywords)


@pytest.fixture
def download_counts(parameters, monkeypatch):
    counts, open_local_file = Counter(), S3Path.open_local_file

    def count_download(path):
        counts[path.name] += 1
        return open_local_file(path)

    monkeypatch.setattr(S3Path, "open_local_file", count_download)
    return counts


def run_read_stage(parameters):
    """Run the first statements of a training flow, and return the number of live leases."""
    request = TrainingRequest.get_or_create(parameters)
    with start_run(request) as run:
        assert stages.ingest_inputs.fn(run, request.get_inputs).train.breath_count == 160
        return len(list_live_leases(run.store))


@pytest.mark.filterwarnings("ignore:Logger 'vpp' attempted to send logs")
def test_prepared_request_downloads_each_input_once(parameters, download_counts):
    with TrainingRequest.prepare(parameters) as request:
        assert download_counts == ONE_DOWNLOAD_EACH
        assert len(list_live_leases(request.store)) == 1
        assert run_read_stage(dict(parameters)) == 1
        assert TrainingRequest.get_or_create(parameters | {"recipe": "gru"}) is not request
    assert download_counts == ONE_DOWNLOAD_EACH
    assert not list_live_leases(request.store)


@pytest.mark.filterwarnings("ignore:Logger 'vpp' attempted to send logs")
def test_deployment_request_downloads_each_input_once(parameters, download_counts):
    assert run_read_stage(parameters) == 1
    assert download_counts == ONE_DOWNLOAD_EACH


@pytest.mark.parametrize(
    ("flow", "keywords", "message"),
    [
        (train_ensemble, {"train": "absent.csv"}, "absent.csv: no such file"),
        (train_ensemble, {"demo": True, "folds": "two"}, "folds"),
        (train_ensemble, {"demo": True, "fold": 2}, "fold"),
        (build_features, {"data": ".", "set": {"epoch": 3}}, "'epochs'"),
        (tune_recipe, {"search": {"width": [8]}, "out": "best.yaml"}, "No data was named"),
        (blend_runs, {"runs": ["a", "b"]}, "no finished run 'a'"),
        (predict_batch, {"file": "absent.csv"}, "absent.csv: no such file"),
    ],
)
def test_python_call_rejects_input_before_any_server_starts(
    flow, keywords, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VPP_HOME", str(tmp_path))
    with pytest.raises(InputError, match=message):
        flow(**keywords)
    assert not (tmp_path / "logs").exists()  # every server writes a log
    assert not list_live_leases(resolve_storage_path(tmp_path / "store"))
