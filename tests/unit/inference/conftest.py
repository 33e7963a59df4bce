import shutil

import pytest

from tests.support.networks import make_tiny_recipe, make_trainer, train_to_completion
from tests.support.released_home import extract_released_home
from vpp.predictor import Predictor
from vpp.simulator import simulate


@pytest.fixture(scope="package")
def released_home(tmp_path_factory):
    return extract_released_home(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="package")
def current_model(tmp_path_factory):
    """A model like the released `lstm` run's: an LSTM on `compact` that uses the matcher."""
    recipe = make_tiny_recipe(architecture="lstm", features="compact", optimizer="adam", epochs=1)
    train = simulate(48)
    members = [
        train_to_completion(make_trainer(recipe, train, index=index)).export_member()
        for index in range(2)
    ]
    directory = tmp_path_factory.mktemp("model")
    Predictor.assemble(recipe, members, train).save(directory)
    return directory


@pytest.fixture(params=["version_1", "version_2"])
def model_directory(request, tmp_path):
    """A private copy of a model in each format version."""
    if request.param == "version_1":
        source = request.getfixturevalue("released_home").get_run_directory("lstm") / "model"
    else:
        source = request.getfixturevalue("current_model")
    return shutil.copytree(source, tmp_path / "model")
