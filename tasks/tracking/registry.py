"""Registration of a run's predictor as a model version, and updates of the champion alias."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tasks.runs.repository import MODEL, Registration
from tasks.storage import locate_store
from tasks.storage.home import get_home_lock
from tasks.tracking.champion import BREATH_ERRORS_FILE, ChampionCandidate, Decision, select_champion
from tasks.tracking.descriptions import describe_registered_model, describe_version
from tasks.tracking.logged_model import MODEL_ID_TAG, link_version, log_model
from tasks.tracking.provenance import Provenance
from tasks.tracking.tracker import Tracker, create_client
from tasks.tracking.uris import CHAMPION_ALIAS, format_version_uri, get_model_name
from tasks.tracking.versions import (
    find_run_version,
    format_model_key,
    get_provenance,
    list_versions,
)
from vpp.errors import InputError
from vpp.evaluation.run_record import RunRecord

# Written last, so that a registration that failed midway is completed by the next attempt.
_DECISION_TAG = "champion_decision"


def register_model(tracker: Tracker, candidate: ChampionCandidate) -> Registration:
    """Return the registration of `candidate`, which becomes the champion if it qualifies.

    A version is created, with artifacts in the run of `tracker`, unless the same model has one.
    """
    client, name = tracker.client, get_model_name(demo=candidate.record.demo)
    with get_home_lock("registry"):
        champion = _get_champion(client, name)
        version = find_run_version(list_versions(client, name), candidate.record)
        version = version or _create_version(tracker, name, candidate)
        link_version(tracker, version)
        is_repeat = _DECISION_TAG in version.tags
        if champion and str(champion.version) == str(version.version):
            decision = Decision(True, "it is already the champion")
        else:
            decision = select_champion(client, candidate, champion, is_repeat=is_repeat)
            if decision.is_champion:
                client.set_registered_model_alias(name, CHAMPION_ALIAS, version.version)
        if not is_repeat:
            client.set_model_version_tag(name, version.version, _DECISION_TAG, decision.reason)
    return Registration(format_version_uri(name, version.version), *decision)


def promote_version(name: str, version: int) -> Provenance:
    """Make `version` the champion of the model `name`, and return its provenance."""
    try:
        client = create_client()
        model = client.get_model_version(name, str(version))
        client.set_registered_model_alias(name, CHAMPION_ALIAS, str(version))
    except MlflowException as error:
        raise InputError(f"Cannot promote version {version} of {name}: {error.message}") from error
    return get_provenance(client, model, locate_store())


def format_lineage(record: RunRecord) -> dict[str, str]:
    """Return the MLflow params, and version tags, that identify a run's inputs."""
    lineage = {
        "train": record.train,
        "test": record.test,
        "simulated": record.simulated,
        "data_hash": record.data_hash,
        "test_hash": record.test_hash,
        "pseudo_label_hashes": ",".join(record.pseudo_label_hashes) or None,
        "lineage_hash": record.lineage_hash,
        "code_version": record.code_version,
    }
    if record.holdout:
        lineage |= {"holdout": record.holdout.file, "holdout_hash": record.holdout.data_hash}
    return {key: str(value) for key, value in lineage.items()}


def _get_champion(client: MlflowClient, name: str) -> ModelVersion | None:
    """Return the champion of the model `name`, which is created if it doesn't exist."""
    try:
        version = client.get_registered_model(name).aliases.get(CHAMPION_ALIAS)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            raise
        client.create_registered_model(name, description=describe_registered_model(name))
        return None
    return client.get_model_version(name, version) if version else None


def _create_version(tracker: Tracker, name: str, candidate: ChampionCandidate) -> ModelVersion:
    record, run_id = candidate.record, tracker.run.run_id
    tags = format_lineage(record) | {
        "model_key": format_model_key(record),
        "method_hash": record.method_hash,
        "cv_mae": repr(record.evaluation.mae),
        "run": record.name,
    }
    with TemporaryDirectory(prefix="vpp-") as temporary_directory:
        pq.write_table(
            candidate.breath_errors, path := Path(temporary_directory, BREATH_ERRORS_FILE)
        )
        tracker.client.log_artifact(run_id, str(path))
    model = log_model(tracker, candidate.run.directory / MODEL, tags | {"recipe": record.recipe})
    return tracker.client.create_model_version(
        name,
        model.artifact_location,
        run_id,
        tags | {MODEL_ID_TAG: model.model_id},
        description=describe_version(record),
        model_id=model.model_id,
    )
