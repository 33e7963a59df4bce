"""Out-of-fold MAE of `quick`, and of the winners' networks and matches at equal training time.

python -m benchmarks.accuracy [--simulated 10000] [--ideas] [--folds 5] [--seeds 3] [--epochs N]

Real breaths come from the directory VPP_REAL_DATA: train.csv, test.csv and
winners_matches.csv, which is the output of the winners' script for train.csv.
"""

import argparse
import sys
from dataclasses import dataclass, field
from functools import cache
from math import ceil
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.environment import require_real_directory
from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.evaluation.metrics import compute_mae, evaluate_prediction
from vpp.features import Examples, FeatureSet, build_examples, choose_window
from vpp.inference.member import Member
from vpp.predictor import Predictor
from vpp.recipes import Recipe, apply_overrides, load_recipe
from vpp.simulator import simulate
from vpp.tables import read_breaths
from vpp.training.local_trials import LocalJob, train_trials
from vpp.training.planning import plan_trials

BASE_RECIPE = "quick"
# The winners' architectures, tuned for quick's training time with ten variants each.
WINNERS_OVERRIDES = {
    "match": False,
    "width": 32,
    "layers": 2,
    "heads": 4,
    "features": "compact",
    "scaler": "standard",
    "optimizer": "muon",
    "schedule": "linear",
    "learning_rate": 0.02,
    "clip_gradient": 1,
    "difference_weight": 2,
    "mixed_precision": False,
    "networks.lstm.batch_size": 16,
    "networks.lstm.weight": 3,
    "networks.conv_transformer.batch_size": 32,
    "networks.conv_transformer.features": "winners",
    "networks.conv_transformer.scaler": "robust",
}
ABLATIONS = {
    "without fill_gaps": {"fill_gaps": False},
    "without test_labels": {"test_labels": False},
    "without focus_on_gaps": {"focus_on_gaps": False},
    "without hide": {"hide": 0},
    "without difference_weight": {"difference_weight": 0},
    "without pre-training": {"pretrain_ratio": 0},
    "adamw for muon": {"optimizer": "adamw"},
    "without timing": {"features": "compact"},
    "lstm for valve_lstm": {"architecture": "lstm"},
}


@dataclass
class Candidate:
    """A recipe under comparison, with the members trained for it so far."""

    recipe: Recipe
    members: list[Member] = field(default_factory=list)
    cpu_seconds: float = 0

    def train_members(self, jobs: list[LocalJob]) -> None:
        start = process_time()
        self.members += train_trials(jobs)
        self.cpu_seconds += process_time() - start

    def assemble_predictors(self, train: Breaths) -> list[Predictor]:
        """Return one predictor per seed, followed by the blend of all seeds."""
        seeds = sorted({member.trial.seed for member in self.members})
        groups = [
            [member for member in self.members if member.trial.seed == seed] for seed in seeds
        ]
        return [Predictor.assemble(self.recipe, group, train) for group in [*groups, self.members]]


def load_real_sample(directory: Path) -> tuple[Breaths, Breaths, np.ndarray]:
    """Return the training and test breaths, and the winners' match (or NaN) per training row."""
    train = read_breaths(directory / "train.csv", need_pressure=True)
    winners_matches = pd.read_csv(directory / "winners_matches.csv", index_col="id").pressure
    return train, read_breaths(directory / "test.csv"), winners_matches.reindex(train.id).to_numpy()


def simulate_split(train_breath_count: int) -> tuple[Breaths, Breaths]:
    """Return training breaths and unlabelled test breaths, in the competition's 3:2 ratio."""
    train = simulate(train_breath_count, seed=0)
    return train, simulate(train_breath_count * 2 // 3, seed=1).without_pressure()


def simulate_sample(breath_count: int) -> tuple[Breaths, Breaths, np.ndarray]:
    """Return the same as `load_real_sample`, for `breath_count` simulated training breaths."""
    train, test = simulate_split(breath_count)
    return train, test, matcher.match_like_winners(train).pressure


def train_for_equal_time(candidates: dict[str, Candidate], train: Breaths, test: Breaths) -> None:
    """Train all `candidates`, each for the first's CPU time, which its networks share equally."""
    reference, *alternatives = candidates.values()
    window = choose_window(train, reference.recipe.window)

    @cache
    def build_example_pair(features: FeatureSet) -> list[Examples]:
        return [
            build_examples(breaths, matcher.match_blind(breaths), features, window)
            for breaths in (train, test)
        ]

    def train_candidate(candidate: Candidate, **overrides: Any) -> Candidate:
        recipe = apply_overrides(candidate.recipe, overrides)
        trials = plan_trials(recipe, len(train), len(test))
        candidate.train_members([LocalJob(t, *build_example_pair(t.feature_set)) for t in trials])
        return candidate

    train_candidate(Candidate(reference.recipe), seeds=1, folds=2, epochs=1)  # warm-up
    train_candidate(reference)
    seconds_per_seed = reference.cpu_seconds / reference.recipe.seeds
    for number, alternative in enumerate(alternatives, 1):
        print(f"training alternative {number} of {len(alternatives)}", file=sys.stderr)
        networks, epochs = alternative.recipe.networks, {}
        for network in networks:
            single = alternative.recipe.model_copy(update={"networks": [network]})
            epoch_seconds = train_candidate(Candidate(single), seeds=1, epochs=3).cpu_seconds / 3
            epoch_count = ceil(seconds_per_seed / len(networks) / epoch_seconds)
            epochs[f"networks.{network.name}.epochs"] = epoch_count
        train_candidate(alternative, **epochs)


def compute_maes(
    predictor: Predictor, breaths: Breaths, winners_matches: np.ndarray, out_of_fold: bool
) -> dict:
    """Return MAEs by row label. A model without a matcher is scored with each set of matches."""
    prediction = (predictor.predict_out_of_fold if out_of_fold else predictor.predict)(breaths)
    evaluation = evaluate_prediction(breaths, prediction)
    if predictor.manifest.match:
        stages = {f"  after {stage}": mae for stage, mae in evaluation.by_stage.items()}
        return {"": evaluation.mae, **stages, "  on unmatched steps": evaluation.unmatched_mae}
    network_pressure, matches = prediction.pressure, matcher.match_blind(breaths)
    return {
        "": compute_mae(
            breaths, np.where(np.isnan(winners_matches), network_pressure, winners_matches)
        ),
        "  network alone": evaluation.mae,
        "  with our matches": compute_mae(
            breaths, np.where(matches.matched, matches.pressure, network_pressure)
        ),
    }


def print_table(
    candidates: dict[str, Candidate],
    train: Breaths,
    breaths: Breaths,
    winners_matches: np.ndarray,
) -> None:
    print(f"{'':28}{'mean ± std':>18}{'seeds blended':>15}{'CPU s':>7}  each seed")
    final_maes = {}
    for name, candidate in candidates.items():
        predictors = candidate.assemble_predictors(train)
        table = pd.DataFrame(
            compute_maes(predictor, breaths, winners_matches, breaths is train)
            for predictor in predictors
        )
        final_maes[name] = table[""]
        for row in [""] if name in ABLATIONS else table:
            seed_maes = table[row].to_numpy()[:-1].round(4)
            details = "" if row else f"{candidate.cpu_seconds:7.0f}  {seed_maes}"
            print(format_row(row or name, table[row]) + details)
        if not candidate.recipe.match:
            print(format_row("  quick ÷ this", final_maes[BASE_RECIPE] / final_maes[name]))


def format_row(label: str, values: pd.Series) -> str:
    """Return a table row for `values`, which hold one value per seed and then the blend's."""
    *seed_values, blend_value = values
    mean, std = np.mean(seed_values), np.std(seed_values, ddof=1)
    return f"{label:28}{mean:9.4f} ± {std:.4f}{blend_value:15.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", type=int, metavar="BREATHS", help="use simulated breaths")
    parser.add_argument("--ideas", action="store_true", help="run the ablation study")
    parser.add_argument("--holdout", type=Path, help="also score this file of labelled breaths")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int)
    options = parser.parse_args()

    torch.set_num_threads(1)  # so that every trial runs, and is timed, in this process
    train, test, winners_matches = (
        simulate_sample(options.simulated)
        if options.simulated
        else load_real_sample(require_real_directory("pass --simulated 10000"))
    )
    shared_overrides = {
        "folds": options.folds,
        "seeds": options.seeds,
        "epochs": options.epochs or "auto",
    }
    recipes = {BASE_RECIPE: load_recipe(BASE_RECIPE, shared_overrides)}
    if options.ideas:
        for name, overrides in ABLATIONS.items():
            recipes[name] = apply_overrides(recipes[BASE_RECIPE], overrides)
    else:
        winners = load_recipe("winners", shared_overrides | WINNERS_OVERRIDES)
        recipes["winners' two networks"] = winners
        recipes["winners' LSTM"] = winners.model_copy(update={"networks": winners.networks[:1]})
    candidates = {name: Candidate(recipe) for name, recipe in recipes.items()}
    train_for_equal_time(candidates, train, test)

    source = "simulated" if options.simulated else "real"
    print(f"{len(train):,} {source} breaths, {options.folds}-fold cross-validation.")
    print_table(candidates, train, train, winners_matches)
    if options.holdout:
        holdout = read_breaths(options.holdout, need_pressure=True)
        print(f"\n{options.holdout.name}, with our matcher limited to the winners' methods.")
        print_table(candidates, train, holdout, matcher.match_like_winners(holdout).pressure)


if __name__ == "__main__":
    main()
