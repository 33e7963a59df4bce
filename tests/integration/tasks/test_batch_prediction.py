"""predict-batch rejects unsuitable input and unusable models, in the functions that it calls."""

import shutil

import pytest
from prefect.utilities.callables import get_call_parameters

from flows.predict_batch import predict_batch
from flows.requests import BatchRequest
from tasks.workers.predict import PREDICTOR_DIRECTORY
from tests.support.local_runs import create_breaths
from tests.support.released_home import extract_released_home
from tests.support.transformations import upsample_breaths
from vpp.errors import InputError
from vpp.features import FEATURE_SETS
from vpp.predictor import Predictor
from vpp.tables import write_breaths


@pytest.fixture(scope="module")
def released_home(tmp_path_factory):
    """A home whose champion was trained on simulated breaths."""
    return extract_released_home(tmp_path_factory.mktemp("release"))


@pytest.fixture
def model_directory(released_home, tmp_path):
    return shutil.copytree(released_home.get_run_directory("lstm") / "model", tmp_path / "model")


@pytest.fixture
def create_request(tmp_path):
    def create_batch_request(breaths, model=None):
        write_breaths(tmp_path / "new.csv", breaths)
        keywords = {"model": model and str(model), "store": str(tmp_path / "store")}
        file = str(tmp_path / "new.csv")
        return BatchRequest(get_call_parameters(predict_batch.fn, (file,), keywords))

    return create_batch_request


def test_get_model_rejects_input_outside_its_profile(create_request, model_directory):
    request = create_request(upsample_breaths(create_breaths(simulated=True), 3), model_directory)
    with pytest.raises(InputError, match=r"new.csv: column time_step advances by 0.01"):
        request.get_model()


def test_get_model_rejects_simulated_champion_for_real_breaths(
    create_request, released_home, monkeypatch
):
    monkeypatch.setenv("VPP_HOME", str(released_home.home))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # MLflow sets it, and monkeypatch restores it
    with pytest.raises(InputError, match=r"trained on simulated breaths.*--model models:/vpp/\d"):
        create_request(create_breaths()).get_model()
    assert create_request(create_breaths(simulated=True)).get_model().try_reuse()


def test_cached_model_is_rejected_once_its_features_change(
    create_request, model_directory, monkeypatch
):
    model = create_request(create_breaths(simulated=True), model_directory).get_model()
    cached_directory = (model.directory / PREDICTOR_DIRECTORY).path
    Predictor.load(cached_directory)  # as each worker does
    for name, features in FEATURE_SETS.items():
        monkeypatch.setitem(FEATURE_SETS, name, features[:1])
    with pytest.raises(InputError, match="cannot reproduce the predictions"):
        Predictor.load(cached_directory)
