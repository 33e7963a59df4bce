"""Checks that detect, within seconds, settings that would otherwise fail late or hang."""

import socket
import ssl
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from tasks.compute.device import Device, select_local_device
from tasks.services.http_probe import PROBE_TIMEOUT_SECONDS, get_http_status
from tasks.services.prefect_profile import describe_unused_profile
from tasks.services.proxies import check_socks_support
from tasks.settings import get_settings
from tasks.storage import StoragePath
from tasks.tracking.relocation import relocate_embedded_database
from tasks.tracking.uris import (
    get_embedded_uri,
    get_model_name,
    get_tracking_uri,
    is_database_uri,
    is_mlflow_model_uri,
    is_server_uri,
    redact_credentials,
    validate_tracking_uri,
)
from vpp.errors import InputError

DEFAULT_RAY_CLIENT_PORT = 10001


class ServiceCheck(NamedTuple):
    name: str
    ok: bool
    detail: str


def check_services(store: StoragePath) -> list[ServiceCheck]:
    """Return the result of every service's check, for `vpp doctor`."""
    checks: dict[str, Callable[[], str]] = {
        "store": lambda: check_store(store),
        "Prefect": check_prefect,
        "Ray": check_ray,
        "MLflow": lambda: check_mlflow(logs_artifacts=True),
    }
    results = []
    for name, check in checks.items():
        try:
            results.append(ServiceCheck(name, True, check()))
        except InputError as error:
            results.append(ServiceCheck(name, False, str(error)))
    return results


def require_services(store: StoragePath, device: Device, *, uses_mlflow: bool = True) -> None:
    """Raise InputError unless `store`, the configured servers and `device` are usable."""
    check_store(store)
    check_prefect()
    check_ray()
    if uses_mlflow:
        validate_mlflow_settings()
        check_mlflow(logs_artifacts=True)
    if device == "gpu" and not get_settings().ray_address:
        select_local_device(device)


def validate_mlflow_settings() -> None:
    """Raise InputError for an invalid VPP_MODEL_NAME or MLFLOW_TRACKING_URI."""
    get_model_name()
    validate_tracking_uri()


def check_store(store: StoragePath) -> str:
    """Return the path or URI of `store`. Raise InputError if it is not writable."""
    store.check_writable()
    return str(store)


def check_prefect() -> str:
    """Return which Prefect server a run uses. Raise InputError if it is unreachable."""
    if url := get_settings().prefect_api_url:
        return _check_http_server("PREFECT_API_URL", url)
    return describe_unused_profile() or "embedded"


def check_mlflow(*, logs_artifacts: bool = False) -> str:
    """Return the tracking URI without credentials. Raise InputError if it is unusable.

    The embedded database is repaired if VPP_HOME has moved. With `logs_artifacts`, any other
    database's artifact location is checked too.
    """
    validate_tracking_uri()
    uri = get_tracking_uri()
    if is_server_uri(uri):
        return _check_http_server("MLFLOW_TRACKING_URI", uri)
    if uri == get_embedded_uri():
        relocate_embedded_database()
    elif is_database_uri(uri):
        from tasks.tracking import database  # SQLAlchemy is slow to import

        experiment_name = get_settings().mlflow_experiment_name
        location = database.read_artifact_location(uri, experiment_name)
        if logs_artifacts:
            database.check_artifact_location(uri, experiment_name, location)
    return redact_credentials(uri)


def check_model_source(uri: str | None) -> None:
    """Raise InputError if MLflow is unreachable and holds the model `uri` (None: the champion)."""
    if not uri or is_mlflow_model_uri(uri):
        check_mlflow()


def check_ray() -> str:
    """Return the Ray cluster's address, or "embedded". Raise InputError if it is unreachable."""
    address = get_settings().ray_address
    if not address or ":" not in address:  # Ray resolves "auto" itself
        return address or "embedded"
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        endpoint = (parts.hostname, parts.port or DEFAULT_RAY_CLIENT_PORT)
        socket.create_connection(endpoint, PROBE_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise _create_connection_error("RAY_ADDRESS", address, error) from error
    return address


def _check_http_server(variable: str, url: str) -> str:
    url = redact_credentials(url)
    check_socks_support(variable, url)
    try:
        status = get_http_status(f"{url.rstrip('/')}/health", use_proxy=True)
    except (OSError, ValueError) as error:
        reason = getattr(error, "reason", error)
        if isinstance(reason, ssl.SSLError):  # clients have their own certificate settings
            return url
        raise _create_connection_error(variable, url, reason) from error
    # A server that requires a password is reachable; a proxy with no upstream server is not.
    if status >= 500:
        raise _create_connection_error(variable, url, f"HTTP status {status}")
    return url


def _create_connection_error(variable: str, url: str, reason: object) -> InputError:
    return InputError(
        f"Cannot connect to {variable}={url}: {reason}. Start the server, or unset {variable} to "
        "use an embedded one."
    )
