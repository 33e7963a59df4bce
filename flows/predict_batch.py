"""Predictions for a file of breaths, distributed over the cluster."""

from flows.embedded_flow import define_flow, start_run
from flows.requests import BatchRequest
from tasks import stages
from tasks.compute.device import Device
from tasks.progress import logger
from tasks.runs.repository import BATCHES
from tasks.runs.results import write_pressures


@define_flow("predict-batch")
def predict_batch(
    file: str,
    model: str | None = None,
    out: str | None = None,
    store: str | None = None,
    device: Device = "auto",
    force: bool = False,
    trust_code: bool = False,
    details: bool = False,
) -> str:
    """Write `id,pressure` for every row of a file, from a registered model."""
    request = BatchRequest.get_or_create(locals())
    with start_run(request) as run:
        stages.ingest_batch(run, request.get_inputs)
        predictor = stages.fetch_model(run, request.get_model)
        dataset = request.get_inputs()  # now with any extra columns that the model needs
        predictions = stages.predict_batch(run, predictor, dataset, details)
        output_path = request.output_path or run.store / BATCHES / run.name / "pressure.csv"
        write_pressures(output_path, dataset.shards.load_all(), predictions.load_all())
        logger.info(f"Predictions: {output_path}")
        return str(output_path)
