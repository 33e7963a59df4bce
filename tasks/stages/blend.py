"""Blend stored predictions, for a blend with external files or fitted weights."""

from dataclasses import replace

from tasks.progress import logger, show_spinner
from tasks.run_context import RunContext, define_stage
from tasks.runs import blend_predictions
from tasks.runs.blending import Blend
from tasks.runs.results import Predictions
from tasks.stages.assemble import merge_runs
from tasks.stages.predict import predict_dataset


@define_stage("weight")
def weight_blend(run: RunContext, blend: Blend) -> Blend:
    """Return `blend` with its final weights and its out-of-fold prediction."""
    with show_spinner("weight"):
        return blend_predictions.validate_blend(run.store, blend)


@define_stage("blend")
def predict_without_model(run: RunContext, blend: Blend) -> tuple[Blend, Predictions]:
    """Return the weighted `blend` with any additional warnings, and its predictions."""
    dataset, out_of_fold = blend.inputs.test, blend.out_of_fold
    assert dataset and out_of_fold  # external predictions require test data
    run_pressures = []
    for source in blend.runs:
        if source.has_predicted(dataset):
            run_pressures.append(blend_predictions.read_submission(source))
        else:
            model = merge_runs(run, [source], [1])
            predictions = predict_dataset(run, model, dataset, out_of_fold=False)
            run_pressures.append(predictions.load_all().pressure)
    with show_spinner("blend"):
        test, warnings = blend_predictions.predict_test(run.store, blend, dataset, run_pressures)
    blend = replace(blend, warnings=[*blend.warnings, *warnings])
    for message in blend.warnings:
        logger.warning(f"Warning: {message}")
    return blend, Predictions(out_of_fold, test)
