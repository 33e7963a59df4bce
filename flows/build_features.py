"""Fill the store's cache with datasets, matches and features, ahead of training."""

from typing import Any

from flows.embedded_flow import define_flow, start_run
from flows.requests import FeatureRequest
from tasks import stages


@define_flow("build-features")
def build_features(
    train: str | None = None,
    test: str | None = None,
    data: str | None = None,
    recipe: str = "quick",
    set: dict[str, Any] | None = None,
    no_match: bool = False,
    store: str | None = None,
) -> None:
    """Read, match and build features, for train-ensemble to reuse. Cached results are skipped."""
    request = FeatureRequest.get_or_create(locals())
    with start_run(request) as run:
        inputs = stages.ingest_inputs(run, request.get_inputs)
        if request.recipe.match:
            inputs = stages.match_inputs(run, inputs)
        stages.prepare_features(run, inputs, [request.recipe])
