"""Create Prefect's SQLite database in less time than its server takes.

The server runs over a hundred migrations through an asynchronous driver, which sends each statement
to another thread. The same migrations run here on a synchronous connection in memory.
"""

import sqlite3
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlalchemy
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from prefect.server.database import provide_database_interface
from prefect.server.database.alembic_commands import alembic_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL


def ensure_database() -> None:
    """Create the database in Prefect's settings, if that is a SQLite file that doesn't exist."""
    url = sqlalchemy.make_url(PREFECT_API_DATABASE_CONNECTION_URL.value())
    if url.get_backend_name() == "sqlite" and url.database:
        path = Path(url.database)
        if path.is_absolute() and not path.exists():
            create_database(path)


def create_database(path: Path) -> None:
    """Write an empty database with Prefect's latest schema to `path`, atomically."""
    partial_file = path.with_name(f"{path.name}.partial")
    for suffix in (".partial", "-wal", "-shm"):  # a deleted database's log would corrupt this one
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    with closing(sqlite3.connect(":memory:")) as source:
        with sqlalchemy.create_engine("sqlite://", creator=lambda: source).connect() as connection:
            _run_migrations(connection)
        with closing(sqlite3.connect(partial_file)) as target:
            source.backup(target)
    partial_file.replace(path)


def _run_migrations(connection: sqlalchemy.Connection) -> None:
    config = alembic_config()
    scripts = ScriptDirectory(
        ScriptDirectory.from_config(config).dir,
        version_locations=[provide_database_interface().orm.versions_dir],
    )

    def list_steps(current_revision: Any, _: object) -> Any:
        return scripts._upgrade_revs("head", current_revision)  # as `alembic upgrade` does

    with EnvironmentContext(config, scripts, fn=list_steps) as context, warnings.catch_warnings():
        warnings.simplefilter("ignore", sqlalchemy.exc.SAWarning)  # about expression indexes
        context.configure(
            connection,
            target_metadata=provide_database_interface().Base.metadata,
            transaction_per_migration=True,
        )
        context.run_migrations()
