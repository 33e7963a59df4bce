"""Checks of a database that MLFLOW_TRACKING_URI names. This module does not import MLflow."""

import os
import shlex
from pathlib import Path

import sqlalchemy

from tasks.tracking.uris import get_local_path, redact_credentials
from vpp.errors import InputError
from vpp.store import get_vpp_home


def read_artifact_location(uri: str, experiment_name: str) -> str | None:
    """Return the artifact location of an experiment in the database `uri`, or None if it is new."""
    try:
        url = sqlalchemy.make_url(uri)
        if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
            _require_writable(Path(url.database or "").absolute())
            return None  # connecting would create the file
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:
            if not sqlalchemy.inspect(connection).has_table("experiments"):
                return None
            query = sqlalchemy.text("SELECT artifact_location FROM experiments WHERE name = :name")
            return connection.scalar(query, {"name": experiment_name})
    except (ImportError, OSError, ValueError, sqlalchemy.exc.SQLAlchemyError) as error:
        reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        raise InputError(
            f"Cannot open the database MLFLOW_TRACKING_URI={redact_credentials(uri)}: {reason}"
        ) from error


def check_artifact_location(uri: str, experiment_name: str, location: str | None) -> None:
    """Raise InputError if the database `uri` would get artifacts that its other users can't read.

    `location` is that of the experiment `experiment_name`, or None if it doesn't exist yet.
    """
    path = get_local_path(location) if location else None
    if location and not path:  # an object store
        return
    if uri.startswith("sqlite"):  # a file, which usually has one user
        if not path or _is_writable(path):
            return
        problem = f"stores its artifacts in {path}, which you can't write to"
    elif not path:
        problem = "doesn't exist yet, so it has no shared artifact location"
    elif path.is_relative_to(get_vpp_home()):
        problem = f"stores its artifacts in {path}, which other users and machines can't read"
    elif not (os.path.isdir(path) and _is_writable(path)):  # noqa: PTH112  (never raises)
        problem = f"stores its artifacts in {path}, which is not a writable directory here"
    else:
        return
    name = "NAME" if location else shlex.quote(experiment_name)
    raise InputError(
        f"The experiment {experiment_name!r} in MLFLOW_TRACKING_URI={redact_credentials(uri)} "
        f"{problem}. Use an MLflow server, or run `mlflow experiments create --experiment-name "
        f"{name} --artifact-location URI` with an s3:// URI or a shared directory"
        + (", and set MLFLOW_EXPERIMENT_NAME=NAME." if location else ".")
    )


def _is_writable(path: Path) -> bool:
    """Return whether this user can write in the directory `path`, or can create it."""
    ancestor = next(entry for entry in (path, *path.parents) if os.access(entry, os.F_OK))
    return ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)


def _require_writable(path: Path) -> None:
    if not _is_writable(path):
        raise OSError(f"cannot create {path}")
