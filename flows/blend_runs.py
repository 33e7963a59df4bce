"""A new submission from finished runs and external predictions, with no training."""

from flows.embedded_flow import define_flow, start_run
from flows.requests import BlendRequest
from tasks import stages
from tasks.compute.device import Device
from tasks.runs.summary import RunSummary
from tasks.tracking.run_metadata import flatten_recipe


@define_flow("blend-runs")
def blend_runs(
    runs: list[str],
    weights: list[float] | None = None,
    test: str | None = None,
    store: str | None = None,
    device: Device = "auto",
    external: list[tuple[str, str]] | None = None,
    external_columns: list[str] | None = None,
    fit_weights: bool = False,
) -> RunSummary:
    """Blend runs and external predictions by weighted mean, and validate the blend out of fold."""
    request = BlendRequest.get_or_create(locals())
    with start_run(request) as run:
        blend = request.get_inputs()
        if blend.is_cross_fitted or not blend.has_model:
            blend = stages.weight_blend(run, blend)
        run.start_tracking(flatten_recipe(blend.recipe), blend.inputs)
        if blend.has_model:
            model = stages.merge_runs(run, *blend.select_model_runs())
            predictions = stages.predict_inputs(run, model, blend.inputs, blend.out_of_fold)
        else:
            model = None
            blend, predictions = stages.predict_without_model(run, blend)
        ensemble = stages.Ensemble(model, blend.recipe, blend.trials, blend.record, blend.warnings)
        return stages.publish_results(run, blend.inputs, ensemble, predictions)
