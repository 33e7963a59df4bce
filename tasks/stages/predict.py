"""Run a predictor on each shard of a dataset."""

from tasks.progress import logger
from tasks.run_context import RunContext, define_stage
from tasks.runs.inputs import RunInputs
from tasks.runs.repository import read_manifest
from tasks.runs.results import Predictions, RoundedValidation
from tasks.storage.cache import CacheEntry, Shards
from tasks.storage.datasets import Dataset
from tasks.workers.predict import PREDICTOR_DIRECTORY, PredictionOptions, predict_shard
from vpp.data.precision import Precision, find_precision_loss
from vpp.inference.coverage import assess_coverage
from vpp.inference.details import list_interval_warnings
from vpp.inference.prediction import Prediction


@define_stage("predict")
def predict_inputs(
    run: RunContext,
    model: CacheEntry,
    inputs: RunInputs,
    out_of_fold: Shards[Prediction] | None = None,
) -> Predictions:
    """Return out-of-fold predictions for the training set, and predictions for the other sets.

    Given `out_of_fold`, `model` is not validated: its fitted weights have seen every breath.
    """
    return Predictions(
        out_of_fold or predict_dataset(run, model, inputs.train, out_of_fold=True),
        predict_dataset(run, model, inputs.test, out_of_fold=False) if inputs.test else None,
        rounded=None if out_of_fold else _validate_at_test_precision(run, model, inputs),
        holdout=inputs.holdout
        and predict_dataset(run, model, inputs.holdout.dataset, out_of_fold=False),
    )


@define_stage("predict batch")
def predict_batch(
    run: RunContext, model: CacheEntry, dataset: Dataset, details: bool = False
) -> Shards[Prediction]:
    """Return the predictions for `dataset`, which `model` accepts, and log its matched fraction."""
    manifest = read_manifest(model.directory / PREDICTOR_DIRECTORY)
    breaths = dataset.shards.load_all()
    predictions = predict_dataset(
        run, model, dataset, out_of_fold=False, details=details, uses_matcher=manifest.match
    )
    matched_mask = predictions.load_all().matched
    coverage = assess_coverage(manifest.match_profile, breaths, matched_mask, dataset.name)
    if details:
        coverage.warnings.extend(list_interval_warnings(manifest))
    coverage.report(logger.info, logger.warning)
    return predictions


def predict_dataset(
    run: RunContext,
    model: CacheEntry,
    dataset: Dataset,
    *,
    out_of_fold: bool,
    details: bool = False,
    precision: Precision | None = None,
    uses_matcher: bool = False,
) -> Shards[Prediction]:
    """Return the predictions of `model` for `dataset`, computing the shards that are missing."""
    options = PredictionOptions(out_of_fold, details, precision)
    entry = CacheEntry.from_inputs(run.store, "predictions", model.key, dataset.key, options)
    predictions = Shards(entry, Prediction, dataset.shards.count)
    run.cluster.compute_shards(
        "validate" if out_of_fold else "predict",
        predict_shard,
        {predictions: (model, dataset, options, run.device == "gpu")},
        use_gpu=True,
        uses_matcher=uses_matcher,
    )
    return predictions


def _validate_at_test_precision(
    run: RunContext, model: CacheEntry, inputs: RunInputs
) -> RoundedValidation | None:
    """Predict the training set out of fold after any loss of precision in the test set."""
    if not inputs.test:
        return None
    train_shard = inputs.train.shards.load(0)
    # One shard rules out most files. A loss must hold throughout the file.
    precision = find_precision_loss(train_shard, inputs.test.shards.load(0))
    precision = precision and find_precision_loss(train_shard, inputs.test.shards.load_all())
    if not precision:
        return None
    return RoundedValidation(
        precision, predict_dataset(run, model, inputs.train, out_of_fold=True, precision=precision)
    )
