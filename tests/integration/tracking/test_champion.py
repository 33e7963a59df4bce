"""The champion rule, applied to one trained model with given per-breath errors."""

import os
from functools import partial
from itertools import count

import numpy as np
import pytest

from tasks.runs.repository import MODEL, RECORD, FinishedRun
from tasks.tracking.champion import ChampionCandidate
from tasks.tracking.model_files import open_model
from tasks.tracking.registry import register_model
from tasks.tracking.tracker import create_client, track_run
from tests.support.commands import invoke_vpp
from tests.support.local_runs import FAST_OVERRIDES, create_breaths
from tests.support.networks import make_tiny_recipe
from vpp.evaluation.metrics import evaluate_prediction
from vpp.evaluation.run_record import RunRecord
from vpp.recipes import dump_recipe
from vpp.train_api import train_predictor


@pytest.fixture(scope="module")
def predictor():
    return train_predictor(make_tiny_recipe(**FAST_OVERRIDES), create_breaths())


@pytest.fixture
def register_errors(store, predictor):
    """A function that registers a run whose out-of-fold error on each breath is `errors`."""
    breaths, run_numbers = create_breaths(), count(1)
    evaluation = evaluate_prediction(breaths, predictor.predict_out_of_fold(breaths))

    def register_run(errors, *, data_hash="real", simulated=False, **overrides):
        run = FinishedRun(store, f"run-{next(run_numbers)}")
        step_errors = breaths.repeat_per_step(np.broadcast_to(errors, len(breaths)))
        record = RunRecord(
            name=run.name,
            created="2021-11-03T00:00:00Z",
            train="train.csv",
            simulated=simulated,
            recipe=dump_recipe(make_tiny_recipe(**FAST_OVERRIDES | overrides)),
            data_hash=data_hash,
            code_version="code",
            model_key=f"{data_hash} {overrides}",
            evaluation=evaluation.model_copy(update={"mae": step_errors[~breaths.u_out].mean()}),
            trials=[],
            timings={},
        )
        predictor.save((run.directory / MODEL).path)
        (run.directory / RECORD).write_text(record.model_dump_json())
        candidate = ChampionCandidate(run, breaths, breaths.pressure + step_errors)
        with track_run(run.name, store, store / "lease") as tracker:
            return register_model(tracker, candidate)

    return register_run


def get_champion_version(model_name):
    return int(create_client().get_model_version_by_alias(model_name, "champion").version)


def test_champion_moves_only_on_significant_difference(register_errors, store, model_name):
    assert register_errors(1.0).is_champion
    store.delete_directory()  # the version's own artifacts must suffice for a comparison

    noisy_errors = np.resize([0.48, 1.48], len(create_breaths()))
    marginal = register_errors(noisy_errors, epochs=3)
    assert "not significantly lower than that of version 1: -0.0" in marginal.format()
    assert (marginal.is_champion, get_champion_version(model_name)) == (False, 1)

    improved = register_errors(0.9, epochs=4)
    assert (improved.uri, improved.is_champion) == (f"models:/{model_name}/3", True)
    assert "is significantly lower than that of version 1" in improved.format()
    assert get_champion_version(model_name) == 3


def test_lower_mae_on_other_data_does_not_move_champion(register_errors):
    register_errors(1.0)
    registration = register_errors(0.1, data_hash="other")
    assert not registration.is_champion
    assert "other breaths" in registration.reason


def test_seed_change_does_not_move_champion(register_errors):
    assert register_errors(1.0, first_seed=1).is_champion
    assert not register_errors(0.1, first_seed=0).is_champion


def test_repeated_registration_does_not_undo_promotion(register_errors, model_name):
    register_errors(1.0)
    improved = register_errors(0.1, epochs=3)
    assert improved.is_champion
    assert invoke_vpp("promote", 1).stdout == f"models:/{model_name}@champion is now version 1.\n"

    repeated = register_errors(0.1, epochs=3)
    assert (repeated.uri, repeated.is_champion) == (improved.uri, False)
    assert "version 9" in invoke_vpp("promote", 9, exit_code=2).stderr
    assert get_champion_version(model_name) == 1


def test_open_model_resolves_champion_without_setting_tracking_uri(register_errors):
    registration = register_errors(1.0)
    with open_model(None, create_breaths(), "test.csv", print) as model:
        assert model.uri == registration.uri
    assert "MLFLOW_TRACKING_URI" not in os.environ


def test_real_model_replaces_simulated_champion_but_not_vice_versa(register_errors, model_name):
    register_simulated = partial(register_errors, data_hash="simulated", simulated=True)
    assert register_simulated(0.1).is_champion
    assert register_errors(1.0).is_champion
    assert not register_simulated(0.01, epochs=3).is_champion
    assert get_champion_version(model_name) == 2
    assert "simulated" in invoke_vpp("promote", 1).stderr
