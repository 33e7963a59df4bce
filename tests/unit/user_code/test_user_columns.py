"""A recipe's `extra_columns` and `fold_column`."""

import numpy as np
import pandas as pd
import pytest

import vpp
from tests.support.user_code import train_recipe, write_project
from vpp.data.breaths import Breaths
from vpp.errors import InputError, InputWarning
from vpp.predictor import Predictor
from vpp.recipes import load_recipe
from vpp.tables import parse_frame, read_breaths
from vpp.training.folds import describe_fold_leakage
from vpp.training.preparation import prepare_recipe

COLUMNS = {"extra_columns": ["dt"], "fold_column": "kfold"}  # `compact` has a column dt too
SMALL_NETWORK = {"width": 8, "epochs": 1, "match": False, "features": "compact"}


@pytest.fixture
def frame():
    frame = vpp.simulate(12)
    return frame.assign(
        dt=1 + frame.id % 7, kfold=10 + 2 * (frame.breath_id.rank(method="dense") % 3)
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet", "feather"])
def test_columns_stay_aligned_after_reading_and_storage(frame, tmp_path, suffix):
    path = tmp_path / f"train.{suffix}"
    getattr(frame.sample(frac=1, random_state=0, ignore_index=True), f"to_{suffix}")(path)
    breaths = read_breaths(path, **COLUMNS)
    Breaths.concatenate([breaths.take(slice(5, None)), breaths.take(slice(5))]).save(tmp_path / "b")
    loaded = Breaths.load(tmp_path / "b")
    expected = frame.set_index("id").loc[loaded.id]
    np.testing.assert_array_equal(loaded.extra["dt"], expected.dt)
    np.testing.assert_array_equal(loaded.repeat_per_step(loaded.fold), expected.kfold)


@pytest.mark.parametrize(
    ("edit_frame", "message"),
    [
        (lambda f: f.drop(columns="dt"), "lacks the column dt"),
        (lambda f: f.assign(dt=f.dt.where(f.index != 4)), "column dt, row 5: expected a finite"),
        (lambda f: f.assign(dt="high"), "column dt, row 1: .*'high'"),
        (lambda f: f.assign(dt=f.pressure.round(4)), "data leakage; column dt"),
        (lambda f: f.assign(kfold=f.index % 2), "column kfold, row 2: .*one value throughout"),
        (lambda f: f.assign(kfold=0.5), "column kfold, row 1: expected a fold number"),
        (lambda f: f.assign(kfold=-1), "column kfold, row 1: expected a fold number"),
        (lambda f: f.assign(kfold=3), "kfold must have from 2 to 1,000 distinct values; got 1"),
    ],
)
def test_invalid_column_raises_input_error(frame, edit_frame, message):
    with pytest.raises(InputError, match=message):
        prepare_recipe(load_recipe("gru", COLUMNS), parse_frame(edit_frame(frame), **COLUMNS))


def test_held_out_breaths_match_fold_column(frame):
    breaths = parse_frame(frame, **COLUMNS)
    recipe = prepare_recipe(load_recipe("gru", COLUMNS | SMALL_NETWORK), breaths)
    held_out = [member.held_out.tolist() for member in train_recipe(recipe, breaths).members]
    assert held_out == [ids.tolist() for ids in frame.groupby("kfold").breath_id.unique()]


def test_describe_fold_leakage_reports_copies_in_different_folds(frame):
    copy = frame[:80].assign(breath_id=10**6, id=frame.id[:80] + 10**6)
    assert not describe_fold_leakage(parse_frame(pd.concat([frame, copy]), **COLUMNS))
    [warning] = describe_fold_leakage(
        parse_frame(pd.concat([frame, copy.assign(kfold=1)]), **COLUMNS)
    )
    assert "Data leakage: 2 training breaths" in warning and "1000000 in fold 1" in warning


def test_saved_model_reads_and_requires_extra_columns(frame, tmp_path):
    replacements = {"block.u_in.cumsum(axis=1)": '1 / block.extra["dt"]'}
    recipe = load_recipe(write_project(tmp_path, replacements), COLUMNS)
    breaths = parse_frame(frame, **COLUMNS)
    train_recipe(prepare_recipe(recipe, breaths), breaths).save(tmp_path / "model")
    predictor = Predictor.load(tmp_path / "model", trust_code=True)
    assert "extra/dt" in predictor.members[0].column_names

    test = frame.drop(columns=["kfold", "pressure"])
    changed = vpp.predict(test.assign(dt=test.dt + 1), predictor)
    assert not vpp.predict(test, predictor).equals(changed)
    with pytest.raises(InputError, match="lacks the column dt"):
        vpp.predict(test.drop(columns="dt"), predictor)
    with pytest.raises(InputError, match=r"lacks dt, .* extra_columns"):
        predictor.predict(parse_frame(test))


def test_train_supports_user_code_and_columns(frame, tmp_path):
    copy = frame[:80].assign(breath_id=10**6, id=frame.id[:80] + 10**6, kfold=1)
    frame = pd.concat([frame, copy], ignore_index=True)
    with pytest.warns(InputWarning, match="Data leakage"):
        predictor = vpp.train(frame, write_project(tmp_path), progress=False, **COLUMNS)
    assert len(predictor.members) == 4
    assert predictor.out_of_fold.fold.tolist() == frame.kfold.tolist()
    for _ in range(2):  # the second call replaces the model
        predictor.save(tmp_path / "model")
    assert Predictor.load(tmp_path / "model", trust_code=True).manifest.has_user_code
