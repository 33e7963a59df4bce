import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import vpp
from vpp.errors import InputError
from vpp.features import build_examples
from vpp.predictor import Predictor
from vpp.recipes import load_recipe
from vpp.simulator import simulate
from vpp.training.planning import plan_trials
from vpp.training.trainer import Trainer


@pytest.fixture
def shuffled_frame():
    frame = vpp.simulate(30).sample(frac=1, random_state=0)
    return frame.set_axis([f"label {n % 7}" for n in range(len(frame))])


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    breaths, recipe = simulate(30), load_recipe("gru", {"width": 8})
    trial = plan_trials(recipe, len(breaths))[0]
    member = Trainer(
        trial, build_examples(breaths, None, trial.network.features, 32)
    ).export_member()
    directory = tmp_path_factory.mktemp("model")
    Predictor.assemble(recipe, [member], breaths).save(directory)
    return directory


def test_match_aligns_with_frame(shuffled_frame):
    original = shuffled_frame.copy()
    matches = vpp.match(shuffled_frame)
    is_matched = matches.pressure.notna()
    assert matches.index.equals(shuffled_frame.index)
    assert matches.method.notna().equals(is_matched)
    assert is_matched[shuffled_frame.u_out == 0].mean() > 0.6
    np.testing.assert_allclose(
        matches.pressure[is_matched], shuffled_frame.pressure[is_matched], atol=1e-9
    )
    pd.testing.assert_frame_equal(shuffled_frame, original)
    pd.testing.assert_frame_equal(vpp.match(shuffled_frame.assign(pressure="unknown")), matches)


def test_match_with_prior_adds_matches():
    frame = vpp.simulate(200).sample(frac=1, random_state=0)
    assert vpp.match(frame, frame.pressure).pressure.count() > vpp.match(frame).pressure.count()
    with pytest.raises(InputError, match="must have the same index"):
        vpp.match(frame, frame.pressure.sort_index())


def test_predict_aligns_with_frame(shuffled_frame, model_directory):
    predicted = vpp.predict(shuffled_frame, model_directory)
    expected = vpp.load(model_directory).predict(simulate(30)).pressure
    assert list(predicted) == ["id", "pressure"]
    assert predicted.index.equals(shuffled_frame.index)
    np.testing.assert_array_equal(predicted.pressure, expected[shuffled_frame.id - 1])


def test_score_counts_inhale_only_and_validates_length(shuffled_frame):
    assert vpp.score(
        shuffled_frame, shuffled_frame.pressure + 0.5 + 9 * shuffled_frame.u_out
    ) == pytest.approx(0.5)
    with pytest.raises(InputError, match="each of 2,400 rows"):
        vpp.score(shuffled_frame, [1, 2])


def test_read_preserves_row_order_and_precision(shuffled_frame, tmp_path):
    shuffled_frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    expected = shuffled_frame.reset_index(drop=True)
    pd.testing.assert_frame_equal(vpp.read(tmp_path / "t.csv"), expected, check_exact=True)


def test_api_imports_heavy_libraries_only_when_needed(model_directory):
    script = """
import sys, vpp
assert "numpy" not in sys.modules
vpp.match(vpp.simulate(1))
assert "torch" not in sys.modules
vpp.predict(vpp.simulate(1), sys.argv[1])
print(sorted({"prefect", "ray", "mlflow", "boto3"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, model_directory]).strip() == b"[]"
