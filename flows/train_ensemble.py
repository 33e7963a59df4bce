"""The main flow: from the competition's files to a submission and a registered model."""

from typing import Any

from flows.embedded_flow import define_flow, start_run
from flows.requests import TrainingRequest
from tasks import stages
from tasks.compute.device import Device
from tasks.runs.summary import RunSummary
from tasks.tracking.run_metadata import flatten_recipe
from vpp.recipes import dump_recipe
from vpp.training.gpu_sizing import size_for_gpu


@define_flow("train-ensemble")
def train_ensemble(
    train: str | None = None,
    test: str | None = None,
    data: str | None = None,
    demo: bool = False,
    recipe: str = "quick",
    folds: int | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    set: dict[str, Any] | None = None,
    no_match: bool = False,
    store: str | None = None,
    device: Device = "auto",
    holdout: str | None = None,
) -> RunSummary:
    """Train an ensemble, cross-validate it, predict the test breaths and register the model."""
    request = TrainingRequest.get_or_create(locals())
    with start_run(request) as run:
        inputs = stages.ingest_inputs(run, request.get_inputs)
        config = size_for_gpu(request.recipe, inputs.train.breath_count, run.cluster.will_use_gpus)
        run.start_tracking(flatten_recipe(dump_recipe(config)), inputs)
        if config.match:
            inputs = stages.match_inputs(run, inputs)
        [jobs] = stages.prepare_features(run, inputs, [config])
        options = stages.TrainingOptions(inputs.train.breath_count, config.trials_per_gpu)
        records = stages.train_trials(run, jobs, options)
        model = stages.assemble_ensemble(run, config, jobs, inputs.train)
        predictions = stages.predict_inputs(run, model, inputs)
        ensemble = stages.Ensemble(model, dump_recipe(config), records)
        return stages.publish_results(run, inputs, ensemble, predictions)
