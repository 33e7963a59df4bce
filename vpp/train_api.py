"""`vpp.train`: the stages of the main flow in one process, with no server and no store."""

import warnings
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vpp.api import align_with_frame
from vpp.data.breaths import Breaths
from vpp.data.profile import InputProfile
from vpp.data.validation import validate_breaths
from vpp.errors import InputError, InputWarning
from vpp.evaluation.metrics import compute_mae
from vpp.features import Examples, build_examples, choose_window
from vpp.inference.held_out import collect_folds
from vpp.inference.saving import replace_model_files
from vpp.matcher.batch import match_shards
from vpp.models import ARCHITECTURES
from vpp.models.devices import select_device
from vpp.predictor import Predictor
from vpp.recipes import Recipe, apply_overrides, load_recipe
from vpp.tables import parse_frame
from vpp.training.folds import describe_fold_leakage
from vpp.training.gpu_sizing import size_for_gpu
from vpp.training.local_trials import LocalJob, train_trials
from vpp.training.planning import plan_trials
from vpp.training.preparation import describe_unused_options, prepare_recipe


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TrainedPredictor(Predictor):
    """A predictor with the results of its cross-validation."""

    recipe: Recipe
    cv_mae: float
    out_of_fold: pd.DataFrame  # id, pressure and fold, with the training frame's index

    def __repr__(self) -> str:
        return (
            f"TrainedPredictor(recipe={self.recipe.name!r}, members={len(self.members)}, "
            f"cv_mae={self.cv_mae:.4f})"
        )

    def save(self, directory: Path | str) -> None:
        """Write the model to `directory`, for `vpp.load` and `vpp predict --model`.

        A model that was saved there before is replaced. No other file is.
        """
        with replace_model_files(Path(directory).expanduser()) as staging_directory:
            super().save(staging_directory)


def train(
    frame: pd.DataFrame,
    recipe: str | Path | Recipe = "quick",
    test: pd.DataFrame | None = None,
    *,
    device: str = "auto",
    progress: bool = True,
    **overrides: Any,
) -> TrainedPredictor:
    """Train and cross-validate `recipe` on `frame`, and return the predictor that `vpp run` would.

    Args:
        frame: Breaths with pressures.
        recipe: A built-in recipe's name, or a recipe file.
        test: Breaths whose matches are pseudo-labels. Their pressures are ignored.
        device: "auto" uses a GPU if there is one, "gpu" requires one, and "cpu" uses none.
        progress: Whether to show a progress bar on standard error.
        **overrides: Recipe keys and hyperparameters, as `--set` takes them.
    """
    config = _load_recipe(recipe, overrides)
    torch_device = select_device(device)
    parse_columns = partial(parse_frame, extra_columns=config.extra_columns)
    breaths = parse_columns(frame, need_pressure=True, fold_column=config.fold_column)
    test_breaths = None if test is None else parse_columns(test, name="test", ignore_pressure=True)
    config = prepare_recipe(config, breaths)
    for message in describe_fold_leakage(breaths) + describe_unused_options(config):
        warnings.warn(message, InputWarning, stacklevel=2)
    config = size_for_gpu(config, len(breaths), lambda: torch_device == "cuda")
    predictor = train_predictor(config, breaths, test_breaths, torch_device, progress)
    predictor = predictor.calibrate(breaths)

    prediction = predictor.predict_out_of_fold(breaths)
    held_out = ((member.trial.fold, member.held_out) for member in predictor.members)
    folds = collect_folds(breaths.breath_id, held_out) if breaths.fold is None else breaths.fold
    return TrainedPredictor(
        **{item.name: getattr(predictor, item.name) for item in fields(predictor)},
        recipe=config,
        cv_mae=compute_mae(breaths, prediction.pressure),
        out_of_fold=align_with_frame(
            frame,
            breaths,
            {"pressure": prediction.pressure, "fold": breaths.repeat_per_step(folds)},
        ),
    )


def train_predictor(
    recipe: Recipe,
    train: Breaths,
    test: Breaths | None = None,
    device: str = "cpu",
    show_progress: bool = False,
) -> Predictor:
    """Return `recipe` trained on `train`, and on the matches of `test`, on torch's `device`."""
    window = choose_window(train, recipe.window)
    if test is not None:
        validate_breaths(InputProfile.fit(train, window), test, "test")
    uses_test = recipe.match and any(network.test_labels for network in recipe.networks)

    train_examples = _build_network_examples(recipe, train, window)
    test_examples = _build_network_examples(recipe, test, window) if test and uses_test else {}
    matched_fraction = train_examples[recipe.networks[0].name].matched_fraction
    jobs = [
        LocalJob(trial, train_examples[trial.network.name], test_examples.get(trial.network.name))
        for trial in plan_trials(recipe, len(train), len(test) if test else 0, matched_fraction)
    ]
    members = train_trials(jobs, device, show_progress)
    predictor = Predictor.assemble(recipe, members, train)
    return replace(predictor, members=[m.to(device) for m in predictor.members], device=device)


def _load_recipe(recipe: str | Path | Recipe, overrides: dict[str, Any]) -> Recipe:
    # A loop over an array of values yields NumPy scalars.
    overrides = {k: v.item() if isinstance(v, np.generic) else v for k, v in overrides.items()}
    if isinstance(recipe, Recipe):
        return apply_overrides(recipe, overrides, architectures=ARCHITECTURES)
    if not isinstance(recipe, str | Path):
        raise InputError(
            "recipe must be a built-in recipe's name or a file's path; "
            f"got {type(recipe).__name__}. Pass test breaths as test=..."
        )
    return load_recipe(Path(recipe).expanduser(), overrides, architectures=ARCHITECTURES)


def _build_network_examples(recipe: Recipe, breaths: Breaths, window: int) -> dict[str, Examples]:
    """Return the examples of each network, by name. Networks with equal features share them."""
    matches = None
    if recipe.match:
        [(_, matches)] = match_shards([breaths])
    build_once = cache(lambda features: build_examples(breaths, matches, features, window))
    return {
        network.name: build_once(network.get_feature_set(recipe.extra_columns))
        for network in recipe.networks
    }
