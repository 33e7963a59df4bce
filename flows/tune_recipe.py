"""A hyperparameter search, with the trainer and the cache that runs use."""

from typing import Any

from flows.embedded_flow import define_flow, start_run
from flows.requests import TuningRequest
from tasks import stages
from tasks.compute.device import Device
from tasks.runs.search_ranking import SearchResult
from tasks.tracking.run_metadata import flatten_search


@define_flow("tune-recipe")
def tune_recipe(
    search: dict[str, Any],
    out: str,
    samples: int | None = None,
    train: str | None = None,
    test: str | None = None,
    data: str | None = None,
    recipe: str = "quick",
    set: dict[str, Any] | None = None,
    store: str | None = None,
    device: Device = "auto",
    force: bool = False,
) -> SearchResult:
    """Search hyperparameters on the first fold, with early stopping, and write the best recipe."""
    request = TuningRequest.get_or_create(locals())
    with start_run(request) as run:
        inputs = stages.ingest_inputs(run, request.get_inputs)
        run.start_tracking(flatten_search(request.candidates, search), inputs)
        if request.recipe.match:
            inputs = stages.match_inputs(run, inputs)
        plan = stages.plan_search(run, inputs, request.candidates)
        options = stages.TrainingOptions(
            inputs.train.breath_count, request.recipe.trials_per_gpu, is_search=True
        )
        records = stages.train_trials(run, plan.jobs, options)
        return stages.select_best_candidate(run, plan, records, request.output_path)
