"""MLflow's tracking and artifact URIs, and the registered model's name and URIs.

This module does not import MLflow.
"""

import re
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tasks.settings import get_environment, get_settings
from tasks.storage.home import ensure_home_directory, quote_database_path
from vpp.errors import InputError

CHAMPION_ALIAS = "champion"

_DATABASE_URI = re.compile(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?://")

# These characters would end the name in a models:/ URI, or its quotes in a search filter.
_VALID_NAME = re.compile(r'[^\s./:@?#%"`\\](?:[^/:@?#%"`\\\x00-\x1f]*[^\s/:@?#%"`\\])?')


def get_embedded_file() -> Path:
    return ensure_home_directory("mlflow") / "mlflow.db"


def get_embedded_uri() -> str:
    """Return the URI of the SQLite tracking database in VPP_HOME."""
    return f"sqlite:///{quote_database_path(get_embedded_file())}"


def is_new_embedded_database() -> bool:
    """Return whether the tracking URI is that of the embedded database, which doesn't exist yet."""
    return get_tracking_uri() == get_embedded_uri() and not get_embedded_file().exists()


def get_embedded_artifact_uri() -> str:
    return ensure_home_directory("mlflow/artifacts").as_uri()


def get_tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI if it is set, or else the embedded database's URI."""
    return get_settings().mlflow_tracking_uri or get_embedded_uri()


def is_mlflow_model_uri(uri: str) -> bool:
    """Return whether MLflow resolves the model `uri`, as opposed to a directory's path or URI."""
    return uri.startswith(("models:/", "runs:/"))


def is_server_uri(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_database_uri(uri: str) -> bool:
    return bool(_DATABASE_URI.match(uri))


def get_local_path(uri: str) -> Path | None:
    """Return the absolute path of a path or file: URI, or None for any other URI."""
    parts = urlsplit(uri)
    if parts.scheme not in ("", "file"):
        return None
    return Path(unquote(parts.path) if parts.scheme else uri).absolute()


def validate_tracking_uri() -> None:
    """Raise InputError if MLFLOW_TRACKING_URI names a directory, or has an unknown scheme."""
    uri = get_settings().mlflow_tracking_uri
    if not uri or is_server_uri(uri) or is_database_uri(uri) or uri.startswith("databricks"):
        return
    scheme = urlsplit(uri).scheme
    if get_local_path(uri):
        is_valid = get_environment().get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
    else:
        is_valid = scheme in entry_points(group="mlflow.tracking_store").names  # a plugin's
    if not is_valid:
        raise InputError(
            "MLFLOW_TRACKING_URI must be a server's http:// or https:// URL, or a database's URI "
            f"such as sqlite:///mlflow.db; got {redact_credentials(uri)}. Unset it to use the "
            "embedded database. `mlflow migrate-filestore` converts an mlruns directory."
        )


def redact_credentials(uri: str) -> str:
    """Return `uri` without its user name and password."""
    credentials, separator, _ = urlsplit(uri).netloc.rpartition("@")
    return uri.replace(credentials + separator, "", 1)


def redact_tracking_uri(message: str) -> str:
    """Return `message` without the credentials of the tracking URI, if it quotes that."""
    return message.replace(get_tracking_uri(), redact_credentials(get_tracking_uri()))


def get_model_name(*, demo: bool = False) -> str:
    """Return VPP_MODEL_NAME, with the suffix `-demo` for a run with `demo`."""
    name = get_settings().vpp_model_name
    if not _VALID_NAME.fullmatch(name):
        raise InputError(
            'VPP_MODEL_NAME must not contain / : @ ? # % " ` or \\, start with a dot, or start or '
            f"end with a space; got {name!r}."
        )
    return f"{name}-demo" if demo else name


def format_champion_uri(name: str) -> str:
    return f"models:/{name}@{CHAMPION_ALIAS}"


def format_version_uri(name: str, version: int | str) -> str:
    return f"models:/{name}/{version}"
