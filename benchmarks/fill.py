"""The MAE of `vpp match --fill` on real breaths, compared with pasting the matches over the prior.

VPP_REAL_DATA=DIRECTORY python -m benchmarks.fill

Priors are out-of-fold for train.csv. For the held-out file, they come from the same models.
`python -m benchmarks.commands filling` measures the time.
"""

from dataclasses import replace

import click
import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.accuracy import load_real_sample
from benchmarks.environment import require_real_directory
from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.evaluation.metrics import compute_mae
from vpp.features import build_examples
from vpp.inference.fill import fill_from_prior
from vpp.recipes import load_recipe
from vpp.tables import read_breaths
from vpp.train_api import train_predictor

HOLDOUT_FILE = "as-saved/first_30_steps_from_r.csv"
FOLD_COUNT, WINDOW = 5, 32

Priors = tuple[np.ndarray, np.ndarray]  # (rows,) each: for the training and the held-out breaths


def build_row_features(breaths: Breaths, engineered: bool) -> np.ndarray:
    """Return (rows, features): the raw columns, or the `winners` features."""
    index = breaths.repeat_per_step(np.arange(len(breaths)))
    if not engineered:
        lung = breaths.resistance[index], breaths.compliance[index]
        return np.column_stack([*lung, breaths.time_step, breaths.u_in])
    examples, step = build_examples(breaths, None, "winners", WINDOW), breaths.step
    return np.hstack(
        [examples.per_step[index, step.clip(max=WINDOW - 1)], examples.per_breath[index]]
    )


def predict_with_gbdt(train: Breaths, holdout: Breaths, engineered: bool) -> Priors:
    features, holdout_features = (build_row_features(b, engineered) for b in (train, holdout))
    folds = train.repeat_per_step(np.arange(len(train)) % FOLD_COUNT)
    out_of_fold, holdout_pressures = np.empty(len(folds)), []
    for fold in range(FOLD_COUNT):
        train_mask = train.scored & (folds != fold)
        trees = HistGradientBoostingRegressor(max_iter=150, early_stopping=False)
        trees.fit(features[train_mask], train.truth[train_mask])
        out_of_fold[folds == fold] = trees.predict(features[folds == fold])
        holdout_pressures.append(trees.predict(holdout_features))
    return out_of_fold, np.mean(holdout_pressures, axis=0)


def predict_with_network(train: Breaths, test: Breaths, holdout: Breaths) -> dict[str, Priors]:
    """Return the predictions of a short `quick` run, without the matcher and with it."""
    predictor = train_predictor(load_recipe("quick", {"folds": 3, "epochs": 5}), train, test)
    unmatched = replace(predictor, manifest=predictor.manifest.model_copy(update={"match": False}))
    return {
        label: (model.predict_out_of_fold(train).pressure, model.predict(holdout).pressure)
        for label, model in [("network", unmatched), ("vpp's own submission", predictor)]
    }


@click.command()
def main() -> None:
    torch.set_num_threads(1)
    directory = require_real_directory()
    train, test, _ = load_real_sample(directory)
    holdout = read_breaths(directory / HOLDOUT_FILE, need_pressure=True)
    rng = np.random.default_rng(0)
    priors = {
        "trees, raw columns": predict_with_gbdt(train, holdout, engineered=False),
        "trees, engineered features": predict_with_gbdt(train, holdout, engineered=True),
        **predict_with_network(train, test, holdout),
        "truth + noise of 0.15": tuple(rng.normal(b.truth, 0.15) for b in (train, holdout)),
    }
    print(f"{'':28}{'train.csv':>27}{HOLDOUT_FILE:>36}")
    print(f"{'':28}" + f"{'prior':>9}{'pasted':>9}{'--fill':>9}" * 2)
    for label, pair in priors.items():
        maes = []
        for breaths, prior in zip((train, holdout), pair, strict=True):
            matches = matcher.match_blind(breaths)
            pasted = np.where(matches.matched, matches.pressure, prior)
            filled, _ = fill_from_prior(breaths.without_pressure(), prior)
            maes += [compute_mae(breaths, pressure) for pressure in (prior, pasted, filled)]
        print(f"{label:28}" + "".join(f"{mae:9.4f}" for mae in maes))


if __name__ == "__main__":
    main()
