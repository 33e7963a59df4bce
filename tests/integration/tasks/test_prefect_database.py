"""The database that vpp creates for Prefect is the one that Prefect's server would create."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from prefect.server.database import provide_database_interface
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import temporary_database_config
from prefect.settings import temporary_settings

from tasks.services.prefect_database import ensure_database


def use_database(path):
    return temporary_settings({"server.database.connection_url": f"sqlite+aiosqlite:///{path}"})


def describe_database(path):
    """Return the revision, each table's row count, and each definition as a set of lines."""
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("SELECT type, name, sql FROM sqlite_master").fetchall()
        row_counts = {
            name: connection.execute(f"SELECT count(*) FROM {name}").fetchone()
            for kind, name, _ in rows
            if kind == "table"
        }
        revision = connection.execute("SELECT * FROM alembic_version").fetchall()
    definitions = {
        name: {line.strip(" ,\t") for line in str(sql).split("\n")} for _, name, sql in rows
    }
    return revision, row_counts, definitions


@pytest.mark.slow
def test_created_database_equals_result_of_prefect_migrations(tmp_path):
    with use_database(tmp_path / "created.db"):
        ensure_database()
    config = AioSqliteConfiguration(f"sqlite+aiosqlite:///{tmp_path}/migrated.db")
    with temporary_database_config(config):
        asyncio.run(provide_database_interface().create_db())
    assert describe_database(tmp_path / "created.db") == describe_database(tmp_path / "migrated.db")


def test_existing_database_is_not_replaced(tmp_path):
    (path := tmp_path / "prefect.db").write_text("earlier runs")
    with use_database(path):
        ensure_database()
    assert path.read_text() == "earlier runs"
