"""Validation and planning of a blend of finished runs."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import yaml

from tasks.runs.external import ExternalPrediction, read_externals
from tasks.runs.inputs import RunInputs, read_dataset
from tasks.runs.repository import FinishedRun, load_run, read_manifest
from tasks.storage import StoragePath
from tasks.storage.cache import Shards
from tasks.storage.datasets import Dataset, merge_extra_columns
from vpp.data.profile import InputProfile
from vpp.data.validation import validate_breaths
from vpp.errors import InputError
from vpp.evaluation.run_record import BlendPart, BlendRecord, TrialRecord
from vpp.inference.ensembling import normalize_weights, validate_blend_weights
from vpp.inference.prediction import Prediction


@dataclass(frozen=True)
class Blend:
    """The runs and external predictions to blend, and their common inputs."""

    runs: list[FinishedRun]
    weights: list[float]  # for each run, and then each external
    inputs: RunInputs
    externals: Sequence[ExternalPrediction] = ()
    fit_weights: bool = False
    # These are set if the blend is validated on stored predictions, instead of through its model.
    out_of_fold: Shards[Prediction] | None = None
    external_maes: Sequence[float] = ()
    warnings: Sequence[str] = ()

    @property
    def fractions(self) -> np.ndarray:
        """`weights`, scaled to sum to 1."""
        return np.where(np.array(self.weights) > 0, normalize_weights(self.weights), 0)

    @property
    def has_model(self) -> bool:
        return not self.externals and all(run.record.has_model for run in self.runs)

    @property
    def is_cross_fitted(self) -> bool:
        """Whether its weights, or any run's, were fitted, so its model has seen every breath."""
        records = [run.record.blend for run in self.runs]
        return self.fit_weights or any(record and record.cross_fitted for record in records)

    @property
    def record(self) -> BlendRecord:
        names = [run.name for run in self.runs] + [e.out_of_fold.name for e in self.externals]
        maes = [*(run.record.evaluation.mae for run in self.runs), *self.external_maes]
        rows = zip(names, self.fractions, maes, strict=True)
        parts = [
            BlendPart(name=name, weight=weight, mae=mae, external=index >= len(self.runs))
            for index, (name, weight, mae) in enumerate(rows)
        ]
        return BlendRecord(parts=parts, cross_fitted=self.is_cross_fitted, has_model=self.has_model)

    def select_model_runs(self) -> tuple[list[FinishedRun], list[float]]:
        """Return the runs that the blend's model needs, and their weights, which are positive."""
        pairs = [
            (run, weight) for run, weight in zip(self.runs, self.weights, strict=True) if weight
        ]
        if not any(run.uses_matcher for run, _ in pairs):
            # The blend was validated with the matcher if any run has it, whatever its weight.
            pairs += [(run, sys.float_info.epsilon) for run in self.runs if run.uses_matcher][:1]
        return [run for run, _ in pairs], [weight for _, weight in pairs]

    @property
    def recipe(self) -> str:
        """The blend's YAML description, with each run's weight and recipe."""
        parts = [
            {
                "run": run.name,
                "weight": weight,
                "test_hash": run.migrated_record.usable_test_hash,
                "recipe": yaml.safe_load(run.record.recipe),
            }
            for run, weight in zip(self.runs, self.weights, strict=False)
        ] + [
            {
                "external": external.out_of_fold.name,
                "weight": weight,
                "recipe": {"name": "external"},
            }
            for external, weight in zip(self.externals, self.weights[len(self.runs) :], strict=True)
        ]
        return yaml.safe_dump({"name": "blend", "blend": parts}, sort_keys=False)

    @property
    def trials(self) -> list[TrialRecord]:
        """The trials of all runs, marked as reused."""
        return [
            trial.model_copy(update={"name": f"{run.name}/{trial.name}", "reused": True})
            for run in self.runs
            for trial in run.record.trials
        ]


def plan_blend(
    store: StoragePath,
    names: Sequence[str],
    weights: Sequence[float] | None = None,
    test: str | None = None,
    *,
    external: Sequence[tuple[str, str]] = (),
    external_columns: Sequence[str] = (),
    fit_weights: bool = False,
) -> Blend:
    """Return the validated blend of the runs `names` in `store` and of the `external` files.

    `external` holds pairs of an out-of-fold file and a test file. `weights` has one value for each
    run and then each pair, and defaults to equal weights. `test` is the file to predict, and
    defaults to the runs' common test data.
    """
    runs = [load_run(name, store) for name in names]
    if not runs or len(runs) + len(external) < 2:
        raise InputError(
            "runs must name at least 2 finished runs, or 1 together with external predictions; "
            f"got {len(runs)}. `vpp store` lists them."
        )
    if fit_weights and weights:
        raise InputError(f"weights must be empty with fit_weights; got {list(weights)}.")
    if external_columns and not external:
        raise InputError(f"external_columns requires external; got only {list(external_columns)}.")
    weights = validate_blend_weights(weights, len(runs), len(external))
    first_run = runs[0]
    for run in runs:
        if run.record.data_hash != first_run.record.data_hash:
            raise InputError(
                "runs must share their training data, so that the blend can be cross-validated; "
                f"{run.name} and {first_run.name} were trained on different breaths."
            )
    train = merge_extra_columns(store, [run.train for run in runs])
    dataset: Dataset | None
    if test:
        dataset = read_dataset(store, test, labelled=False, extra_columns=train.extra_columns)
    else:
        dataset = _get_common_test(store, runs)
    if dataset:
        _validate_test(runs, dataset)
    externals = []
    if external:
        if not dataset:
            raise InputError(
                f"test must name the breaths that {external[0][1]} predicts, since the runs have "
                "no test data; got none. Pass --test FILE."
            )
        externals = read_externals(external, external_columns, runs, dataset)
    inputs = RunInputs(train, dataset, first_run.migrated_record.demo)
    return Blend(runs, weights, inputs, externals, fit_weights)


def _get_common_test(store: StoragePath, runs: Sequence[FinishedRun]) -> Dataset | None:
    test_datasets = {run.test.digest: run.test for run in runs if run.test}
    if len(test_datasets) > 1:
        raise InputError(
            "test must name a file when the runs predicted different test breaths; "
            f"got {', '.join(test_set.name for test_set in test_datasets.values())}."
        )
    datasets = [run.test for run in reversed(runs) if run.test]
    return merge_extra_columns(store, datasets) if datasets else None


def _validate_test(runs: Sequence[FinishedRun], dataset: Dataset) -> None:
    """Raise InputError unless each of `runs` can predict `dataset`, or has predicted it."""
    profiles = [
        read_manifest(run.require_model(f"predict {dataset.name}")).input_profile
        for run in runs
        if run.record.has_model or not run.has_predicted(dataset)
    ]
    if profiles:
        validate_breaths(InputProfile.intersect(profiles), dataset.shards.load_all(), dataset.name)
