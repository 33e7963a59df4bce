import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import vpp
from vpp.errors import InputError, RunError
from vpp.training import local_trials

TINY = {"folds": 2, "epochs": 1, "width": 8, "layers": 1, "pretrain_ratio": 1, "progress": False}


@pytest.fixture(scope="module")
def frame():
    shuffled = vpp.simulate(30).sample(frac=1, random_state=0)
    return shuffled.set_axis([f"label {n % 7}" for n in range(len(shuffled))])


@pytest.fixture(scope="module")
def model(frame):
    return vpp.train(frame, seeds=2, final_fit=True, **TINY)


@pytest.fixture
def two_threads():
    original_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(original_count)


def test_out_of_fold_aligns_with_frame_and_gives_cv_mae(frame, model):
    out_of_fold = model.out_of_fold
    assert list(out_of_fold) == ["id", "pressure", "fold"]
    pd.testing.assert_series_equal(out_of_fold.id, frame.id)
    assert model.cv_mae == vpp.score(frame, out_of_fold.pressure)
    assert f"{model.cv_mae:.4f}" in repr(model)
    assert set(out_of_fold.fold) == {0, 1}
    for member in model.members:
        assert set(frame.breath_id[out_of_fold.fold == member.trial.fold]) == set(member.held_out)


def test_train_keeps_torch_state_and_writes_progress_to_stderr(frame, two_threads, capsys):
    rng_state = torch.get_rng_state()
    with torch.no_grad():
        vpp.train(frame, **TINY | {"progress": True, "width": np.int64(8)})
    assert torch.get_rng_state().equal(rng_state)
    assert torch.get_num_threads() == 2
    stdout, stderr = capsys.readouterr()
    assert not stdout and "100%" in stderr


def test_test_frame_contributes_matches_but_not_pressures(frame, capsys):
    test = vpp.simulate(20, seed=1)
    without_test, with_test, with_wrong_pressures = (
        vpp.train(frame, test=rows, **TINY).cv_mae for rows in (None, test, test.assign(pressure=0))
    )
    assert without_test != with_test == with_wrong_pressures
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_child_processes_give_same_predictions_and_exit(frame, two_threads, monkeypatch):
    overrides = TINY | {"seeds": 2, "layers": 2, "dropout": 0.2}
    expected = vpp.train(frame, **overrides).out_of_fold
    monkeypatch.setattr(local_trials, "MIN_PARALLEL_SAMPLE_COUNT", 0)
    monkeypatch.setattr(local_trials, "Trainer", None)  # so only a child process can train
    actual = vpp.train(frame, **overrides).out_of_fold
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    assert not [p for p in psutil.Process().children() if "LokyProcess" in " ".join(p.cmdline())]


def test_diverged_trial_raises_run_error(frame):
    with pytest.raises(RunError, match="diverged"):
        vpp.train(frame, "gru", **TINY | {"epochs": 3, "learning_rate": 1e30})


@pytest.mark.parametrize(
    ("edit_frame", "keywords", "message"),
    [
        (lambda rows: rows.drop(columns="pressure"), {}, "pressure"),
        (lambda rows: rows.assign(u_out=1), {}, "at least one pressure with u_out = 0"),
        (lambda rows: rows, {"folds": 31}, "folds must be at most"),
        (lambda rows: rows, {"epoch": 3}, "'epochs'"),
        (lambda rows: rows, {"device": "tpu"}, "device must be .*'tpu'"),
        (lambda rows: rows, {"recipe": vpp.simulate(1)}, "recipe must be .* got DataFrame"),
        (lambda rows: rows, {"test": vpp.simulate(9).assign(R=7)}, "^test"),
    ],
)
def test_train_rejects_invalid_input(frame, edit_frame, keywords, message):
    with pytest.raises(InputError, match=message):
        vpp.train(edit_frame(frame), **TINY | keywords)


def test_save_replaces_earlier_model_and_keeps_other_files(frame, model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    model.save(str(tmp_path))
    smaller_model = vpp.train(frame, **TINY)
    smaller_model.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert len(list(tmp_path.glob("member-*"))) == 2
    assert not list(tmp_path.glob(".*"))
    pd.testing.assert_frame_equal(
        vpp.predict(frame, tmp_path), vpp.predict(frame, smaller_model), check_exact=True
    )


@pytest.mark.parametrize("name", ["predictor.json", "member-1.safetensors"])
def test_save_changes_nothing_if_it_would_replace_foreign_file(model, name, tmp_path):
    model.save(tmp_path)
    (tmp_path / name).write_text("{}")
    expected = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="not part of a model that vpp saved"):
        model.save(tmp_path)
    assert {path: path.stat().st_ino for path in tmp_path.iterdir()} == expected


def test_save_rejects_file_and_finished_run(model, tmp_path):
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(InputError, match="Cannot create the directory"):
        model.save(tmp_path / "run.json")
    with pytest.raises(InputError, match="model of a finished run"):
        model.save(tmp_path / "model")
