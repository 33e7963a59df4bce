"""A run's predictor as an MLflow logged model, which holds the files of a registered version."""

import json
from importlib.metadata import version as get_installed_version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import Model
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS
from packaging.version import Version

from tasks.storage import StoragePath
from tasks.storage.source_snapshot import write_source
from tasks.tracking.run_metadata import flatten_recipe
from tasks.tracking.signature import build_signature, create_input_example
from tasks.tracking.tracker import Tracker
from tasks.tracking.uris import format_version_uri
from vpp.inference.manifest import Manifest

MODEL_ID_TAG = "model_id"  # of a version: MLflow's own registry doesn't store that field
_LOGGED_MODEL_NAME = "model"  # so that runs:/RUN_ID/model resolves to it

# vpp's source is bundled with the model. Listing it here would install an unrelated package.
REQUIREMENTS = (
    "fastexcel",
    "mlflow",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "pyyaml",
    "safetensors",
    "scipy",
    "torch",
)


def log_model(tracker: Tracker, predictor: StoragePath, metadata: dict[str, str]) -> LoggedModel:
    """Return a new logged model with the files in `predictor`. `metadata` includes its `recipe`."""
    client, run = tracker.client, tracker.run
    with TemporaryDirectory(prefix="vpp-") as temporary_directory:
        with predictor.open_local_directory() as weights:
            directory = _save_pyfunc(weights, Path(temporary_directory), run.run_id, metadata)
        model = client.create_logged_model(
            run.experiment_id,
            _LOGGED_MODEL_NAME,
            run.run_id,
            tags=tracker.source_tags,
            params=flatten_recipe(metadata["recipe"]),
        )
        client.log_model_artifacts(model.model_id, str(directory))
    # With the timestamp of the run's own point, this adds no second point to the run's chart.
    metrics = [
        Metric(point.key, point.value, point.timestamp, point.step, model_id=model.model_id)
        for point in client.get_metric_history(run.run_id, "cv_mae")
    ]
    client.log_batch(run.run_id, metrics)
    return client.finalize_logged_model(model.model_id, "READY")


def link_version(tracker: Tracker, version: ModelVersion) -> None:
    """Show `version` as the model of the run of `tracker`, even if an earlier run created it."""
    client, run_id = tracker.client, tracker.run.run_id
    client.set_tag(run_id, "model", format_version_uri(version.name, version.version))
    if not (model_id := version.tags.get(MODEL_ID_TAG)):  # release 0.1.0 logged none
        return
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    if version.run_id == run_id:  # a tracking server sets this tag, but a database client doesn't
        versions = [{"name": version.name, "version": int(version.version)}]
        client.set_logged_model_tags(model_id, {MLFLOW_MODEL_VERSIONS: json.dumps(versions)})


def _save_pyfunc(weights: Path, parent: Path, run_id: str, metadata: dict[str, str]) -> Path:
    """Return a new directory in `parent` with an MLflow model of the predictor in `weights`."""
    source, directory = parent / "source", parent / "model"
    write_source(source)
    profile = Manifest.load(weights).input_profile
    mlflow.pyfunc.save_model(
        str(directory),
        mlflow_model=Model(run_id=run_id),
        python_model=str(source / "tasks/tracking/served_model.py"),
        artifacts={"predictor": weights.absolute().as_uri()},  # MLflow unquotes even a plain path
        code_paths=[str(source / "vpp")],
        # `public` drops a build's suffix, such as torch's +cpu, which an index may not have.
        pip_requirements=[
            f"{name}=={Version(get_installed_version(name)).public}" for name in REQUIREMENTS
        ],
        # Given a signature, MLflow checks the example against it without loading the predictor.
        signature=build_signature(profile),
        input_example=create_input_example(profile),
        metadata=metadata,
    )
    return directory
