"""Loading of a predictor's files and provenance, from the registry or from a directory."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

from tasks.progress import logger
from tasks.runs.inputs import read_dataset
from tasks.runs.repository import MODEL, RUNS, FinishedRun, find_run, load_run, read_manifest
from tasks.settings import get_settings
from tasks.storage import StoragePath, locate_store, resolve_storage_path
from tasks.storage.cache import CacheEntry
from tasks.storage.datasets import Dataset
from tasks.tracking.provenance import Provenance
from tasks.tracking.retrying_client import call_mlflow
from tasks.tracking.uris import (
    CHAMPION_ALIAS,
    format_champion_uri,
    format_version_uri,
    get_model_name,
    get_tracking_uri,
    is_mlflow_model_uri,
    redact_credentials,
)
from tasks.workers.predict import PREDICTOR_DIRECTORY
from vpp.data.breaths import Breaths
from vpp.data.validation import validate_breaths
from vpp.errors import InputError
from vpp.inference.manifest import Manifest
from vpp.inference.stored_code import UntrustedCodeError
from vpp.serialization import hash_file
from vpp.simulator.timing import format_simulation_mismatch, is_simulated
from vpp.store import get_home_store, is_run_name

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

_VERSION_URI = re.compile(r"models:/(?P<name>[^/@]+)(@(?P<alias>[^/]+)|/(?P<version>\d+|latest))/?")


class LocalModel(NamedTuple):
    directory: Path  # for `Predictor.load`
    uri: str  # with the version's number in place of an alias
    provenance: Provenance
    is_trusted: bool = False  # whether any user's code in it may be executed


def resolve_model_uri(model: str | None, store: StoragePath) -> str | None:
    """Return `model`, or its model directory if it is a run: a name in `store`, or a directory."""
    if not model or is_mlflow_model_uri(model):
        return model
    if is_run_name(model):
        run: FinishedRun | None = load_run(model, store)
    else:
        run = find_run(str(resolve_storage_path(model)))
    return str(run.require_model("predict")) if run else model


@contextmanager
def open_model(
    uri: str | None,
    breaths: Breaths,
    file: str,
    log_message: Callable[[str], object],
    *,
    trust_code: bool = False,
    store: StoragePath | None = None,
) -> Iterator[LocalModel]:
    """Yield the model at `uri`, by default the champion, and pass its description to `log_message`.

    A champion trained on simulated breaths is rejected unless `breaths`, which were read from
    `file`, are simulated too. A model with a user's code is rejected without `trust_code`,
    unless it is in the registry, `store` or the default store.
    """
    uri = uri or format_champion_uri(get_model_name())
    is_registered = is_mlflow_model_uri(uri)
    with _download_model(uri) if is_registered else _read_model(uri) as model:
        log_message(f"Model: {model.uri}{model.provenance.format()}")
        is_trusted = trust_code or is_registered or _is_in_own_store(model.uri, store)
        if not is_trusted and Manifest.load(model.directory).has_user_code:
            raise UntrustedCodeError.for_model(model.uri)
        if model.provenance.simulated and not is_simulated(breaths):
            mismatch = format_simulation_mismatch(uri, file)
            if is_registered and uri.rstrip("/").endswith(f"@{CHAMPION_ALIAS}"):
                raise InputError(
                    f"{mismatch} Train on real breaths with `vpp run`, or choose a version with "
                    f"`vpp promote`. To use this model anyway, name it: --model {model.uri}"
                )
            log_message(f"Warning: {mismatch}")
        yield model._replace(is_trusted=is_trusted)


def cache_model(
    store: StoragePath, uri: str | None, dataset: Dataset, *, trust_code: bool = False
) -> tuple[CacheEntry, Dataset]:
    """Return an entry in `store` with the model at `uri`, by default the champion, for workers.

    Also return `dataset`, read again if the model needs extra columns. Raises InputError unless
    the model accepts it as a whole. `trust_code` is as in `open_model`.
    """
    breaths = dataset.shards.load_all()
    with open_model(
        uri, breaths, dataset.name, logger.info, trust_code=trust_code, store=store
    ) as local_model:
        path = local_model.directory
        directory = resolve_storage_path(path)
        profile = read_manifest(directory).input_profile
        if columns := list(profile.extra_columns):
            dataset = read_dataset(store, dataset.name, labelled=False, extra_columns=columns)
            breaths = dataset.shards.load_all()
        validate_breaths(profile, breaths, dataset.name)
        checksums = {file.name: hash_file(path / file.name) for file in directory.walk()}
        entry = CacheEntry.from_inputs(store, "models", checksums)
        if not entry.try_reuse():
            entry.write_directory(PREDICTOR_DIRECTORY, path)
            entry.mark_finished()
    return entry, dataset


def _is_in_own_store(uri: str, store: StoragePath | None) -> bool:
    """Return whether `uri` is a run's model in `store` or in a default store."""
    runs_directory = str(resolve_storage_path(uri)).rsplit("/", 2)[0]
    stores = filter(None, [store, locate_store(), resolve_storage_path(get_home_store())])
    return any(runs_directory == str(own_store / RUNS) for own_store in stores)


@contextmanager
def _read_model(uri: str) -> Iterator[LocalModel]:
    directory = resolve_storage_path(uri)
    directory.check_readable()
    if not any(directory.walk()):
        if run := find_run(str(directory).removesuffix(f"/{MODEL}")):
            run.require_model("predict")
        raise InputError(
            f"model must be a run's name, a models:/ URI or a directory with a model; got {uri}."
        )
    with directory.open_local_directory() as path:
        provenance = _get_run_provenance(directory)
        yield LocalModel(
            path, uri, provenance or Provenance(simulated=Manifest.load(path).simulated)
        )


def _get_run_provenance(directory: StoragePath) -> Provenance | None:
    # The model doesn't depend on the rest of its run's directory.
    with suppress(InputError):
        if directory.name == MODEL and (run := find_run(str(directory).rpartition("/")[0])):
            return Provenance(run.name, run.record.train, run.migrated_record.simulated)
    return None


@contextmanager
def _download_model(uri: str) -> Iterator[LocalModel]:
    import mlflow
    from mlflow.exceptions import MlflowException

    from tasks.tracking.tracker import create_client
    from tasks.tracking.versions import get_provenance

    client = create_client()
    with TemporaryDirectory(prefix="vpp-") as temporary_directory:
        try:
            # Resolved once, so that the alias can't move between the check and the download.
            version = _resolve_version(client, uri)
            exact_uri = format_version_uri(version.name, version.version) if version else uri
            root = _download_artifacts(exact_uri, temporary_directory)
            model = mlflow.models.Model.load(root)
            directory = root / model.flavors["python_function"]["artifacts"]["predictor"]["path"]
        except MlflowException as error:
            raise InputError(
                f"Cannot load {uri} from {redact_credentials(get_tracking_uri())}: "
                f"{error.message}\n"
                f"A run prints its model's URI. Demos register as {get_model_name(demo=True)}."
            ) from error
        except KeyError as error:
            raise InputError(f"{uri} is not a model that vpp registered.") from error
        if version:
            yield LocalModel(directory, exact_uri, get_provenance(client, version, locate_store()))
        else:
            yield LocalModel(directory, exact_uri, Provenance.from_tags(model.metadata or {}))


def _download_artifacts(uri: str, directory: str) -> Path:
    import mlflow

    # MLflow resolves models:/ URIs only through its global tracking URI. Setting that also sets
    # MLFLOW_TRACKING_URI, which would override VPP_HOME for the rest of the process.
    configured_uri = get_settings().mlflow_tracking_uri
    mlflow.set_tracking_uri(get_tracking_uri())
    try:
        download = partial(mlflow.artifacts.download_artifacts, uri, dst_path=directory)
        return Path(call_mlflow("download_artifacts", download))
    finally:
        mlflow.set_tracking_uri(configured_uri)  # type: ignore[arg-type]  # None unsets it


def _resolve_version(client: "MlflowClient", uri: str) -> "ModelVersion | None":
    """Return the version that `uri` names by alias, by number or as the latest."""
    from tasks.tracking.versions import list_versions

    if not (parts := _VERSION_URI.fullmatch(uri)):
        return None
    if parts["alias"]:
        return client.get_model_version_by_alias(parts["name"], parts["alias"])
    if parts["version"] == "latest":
        return max(list_versions(client, parts["name"]), key=lambda v: int(v.version), default=None)
    return client.get_model_version(parts["name"], parts["version"])
