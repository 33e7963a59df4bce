"""Repair of the embedded MLflow database, whose artifact URIs are absolute, after VPP_HOME moves.

This module does not import MLflow.
"""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote

from tasks.storage.home import get_home_lock
from tasks.tracking.uris import get_embedded_artifact_uri, get_embedded_file, get_local_path
from vpp.errors import InputError

# A tracking server appends the experiment's ID to the root.
_EXPERIMENT_LOCATION = re.compile(r"(?P<root>file:///.+/mlflow/artifacts)(?P<suffix>/\d+)?")
_ARTIFACT_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def relocate_embedded_database() -> None:
    """Point the artifact URIs of an earlier VPP_HOME at this one. Only this one is written to."""
    file, root = get_embedded_file(), get_embedded_artifact_uri()
    if _is_up_to_date(file, root):  # the usual case, which must not wait for the lock
        return
    with get_home_lock("mlflow"):
        try:
            if not file.exists():
                _recover_misplaced_database(file, root)
            if file.exists():
                with closing(sqlite3.connect(file, timeout=60)) as database, database:
                    _relocate_experiments(database, root)
        except sqlite3.Error as error:
            raise InputError(f"Cannot use the MLflow database {file}: {error}.") from error


def _is_up_to_date(file: Path, root: str) -> bool:
    if not file.exists():
        return _get_misplaced_file(file) == file
    # Another process may be creating the schema, so an error counts only under the lock.
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as database:
        return all(location["root"] == root for location in _list_experiment_locations(database))
    return False


def _list_experiment_locations(database: sqlite3.Connection) -> list[re.Match[str]]:
    """Return the experiments' artifact locations that are in a home, current or earlier."""
    if not database.execute("PRAGMA table_info(experiments)").fetchall():  # no schema yet
        return []
    rows = database.execute("SELECT artifact_location FROM experiments")
    return [match for (uri,) in rows if (match := _EXPERIMENT_LOCATION.fullmatch(uri or ""))]


def _relocate_experiments(database: sqlite3.Connection, root: str) -> None:
    locations = [match for match in _list_experiment_locations(database) if match["root"] != root]
    for location in locations:
        database.execute(
            "UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?",
            (root + (location["suffix"] or ""), location.string),
        )
    for old_root in {location["root"] for location in locations}:
        for table, column in _ARTIFACT_COLUMNS:
            rows = database.execute(f"SELECT rowid, {column} FROM {table}").fetchall()
            for row_id, old_uri in rows:
                if not old_uri or not old_uri.startswith(f"{old_root}/"):
                    continue
                uri = root + old_uri.removeprefix(old_root)
                # Release 0.1.0 kept writing artifacts to the old home. Those must stay readable.
                if _is_existing_uri(uri) or not _is_existing_uri(old_uri):
                    statement = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                    database.execute(statement, (uri, row_id))


def _is_existing_uri(uri: str) -> bool:
    with suppress(OSError):  # the old home may belong to another user
        return bool((path := get_local_path(uri)) and path.exists())
    return False


def _get_misplaced_file(file: Path) -> Path:
    """Return the path that release 0.1.0 used for `file`, which it left unquoted in a URL."""
    return Path(unquote(str(file).partition("?")[0]))


def _recover_misplaced_database(file: Path, root: str) -> None:
    """Copy to `file` the misplaced database, if that has the artifact root `root`."""
    misplaced_file = _get_misplaced_file(file)
    with suppress(OSError, sqlite3.Error):  # it is absent, or is some other file
        if not misplaced_file.is_file():
            return
        with closing(sqlite3.connect(f"{misplaced_file.as_uri()}?mode=ro", uri=True)) as source:
            if any(location["root"] == root for location in _list_experiment_locations(source)):
                with closing(sqlite3.connect(partial_file := file.with_suffix(".partial"))) as copy:
                    source.backup(copy)
                partial_file.replace(file)
