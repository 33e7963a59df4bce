import numpy as np
import pytest

from tasks.runs.comparison import compare_runs
from tasks.runs.repository import OUT_OF_FOLD
from tasks.storage import locate_store
from tasks.storage.datasets import store_simulated
from tests.support.commands import invoke_vpp
from tests.support.released_home import extract_released_home
from tests.support.synthetic_runs import save_synthetic_run
from vpp.errors import InputError

BREATH_COUNT = 200


@pytest.fixture
def local_store(tmp_path):
    return locate_store(str(tmp_path / "store"))


@pytest.fixture
def train(local_store):
    return store_simulated(local_store, BREATH_COUNT, seed=0, labelled=True)


def get_setting_pairs(comparison):
    return {key: (pair.first, pair.second) for key, pair in comparison.settings.items()}


def test_compare_command_reports_settings_and_difference_by_lung(store):
    train = store_simulated(store, BREATH_COUNT, seed=0, labelled=True)
    is_improved = train.shards.load_all().resistance == 50
    first = save_synthetic_run(store, train, 0.2, width=16)
    second = save_synthetic_run(store, train, np.where(is_improved, 0.1, 0.2), width=32, seeds=2)

    result = invoke_vpp("compare", first.name, second.name, "--store", store, "--json").json
    assert result["settings"] == {
        "seeds": {"first": 1, "second": 2},
        "width": {"first": 16, "second": 32},
    }
    expected = second.record.evaluation.mae - first.record.evaluation.mae
    assert result["mae_difference"] == pytest.approx(expected)
    assert result["interval"][0] < expected < result["interval"][1] < 0
    assert result["significant"]
    for lung, stored in zip(result["by_lung"], second.record.evaluation.by_lung, strict=True):
        assert lung["second_mae"] == pytest.approx(stored.mae)
        assert (lung["interval"][1] < 0) == (lung["resistance"] == 50)

    text = invoke_vpp("compare", second.name, first.name, "--store", store).stdout
    assert f"{-expected:+.4f}" in text and "The first run is better" in text
    assert ["width", "32", "16"] in map(str.split, text.splitlines())


def test_change_of_seed_is_never_significant(local_store, train):
    first = save_synthetic_run(local_store, train, 0.2)
    comparison = compare_runs(first, save_synthetic_run(local_store, train, 0.1, first_seed=1))
    assert get_setting_pairs(comparison) == {"first_seed": (0, 1)}
    assert comparison.interval[1] < 0 and not comparison.significant


def test_improvement_in_one_fold_is_not_significant(local_store, train):
    first = save_synthetic_run(local_store, train, 0.2)
    noise = np.where(np.arange(BREATH_COUNT) % 5, 0.2, 0.1)
    comparison = compare_runs(first, save_synthetic_run(local_store, train, noise, width=64))
    assert comparison.interval[1] < 0 and not comparison.significant


def test_networks_of_ensembles_are_paired_by_name(local_store, train, tmp_path):
    runs = []
    for networks in ("{name: a}, {name: b}", "{name: c, architecture: gru}, {name: a, layers: 3}"):
        (recipe := tmp_path / "mine.yaml").write_text(f"networks: [{networks}]")
        runs.append(save_synthetic_run(local_store, train, 0.2, recipe))
    assert get_setting_pairs(compare_runs(*runs)) == {
        "networks.a.layers": (2, 3),
        "networks.b": ("lstm", None),
        "networks.c": (None, "gru"),
    }


def test_compare_rejects_other_breaths_and_damaged_file(local_store, train):
    other_train = store_simulated(local_store, 20, seed=1, labelled=True)
    first, second = (save_synthetic_run(local_store, data, 0.2) for data in (train, other_train))
    result = invoke_vpp("compare", first.name, second.name, "--store", local_store, exit_code=2)
    assert "trained on different breaths" in result.stderr
    (first.directory / OUT_OF_FOLD).write_text("truncated")
    with pytest.raises(InputError, match=r"out_of_fold\.parquet is damaged"):
        compare_runs(first, first)


def test_compare_accepts_released_runs_and_blends(tmp_path):
    released = extract_released_home(tmp_path)
    lstm, gru, blend = map(released.get_summary, ("lstm", "gru", "blend"))

    def run_comparison(first, second):
        arguments = [first["run"], second["run"], "--store", released.home / "store", "--json"]
        result = invoke_vpp("compare", *arguments).json
        assert result["mae_difference"] == pytest.approx(second["cv_mae"] - first["cv_mae"])
        return result["settings"]

    assert run_comparison(lstm, gru)["match"] == {"first": True, "second": False}
    settings = run_comparison(lstm, blend)
    assert settings[f"blend.{gru['run']}.weight"] == {"first": None, "second": 1}
    assert "width" not in settings
