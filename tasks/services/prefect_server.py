"""A Prefect server on loopback, behind a password.

Usage: python -m tasks.services.prefect_server temporary|persistent LISTENER_DESCRIPTOR
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tasks.bootstrap import override_environment, reduce_garbage_collection
from tasks.services.http_probe import is_healthy
from tasks.services.service import (
    LOOPBACK,
    PYTHON_MODULE,
    Service,
    bind_listener,
    get_listener_url,
    get_no_proxy_environment,
)
from tasks.storage.home import (
    ensure_home_directory,
    ensure_secret_file,
    get_home_lock,
    quote_database_path,
)

DEFAULT_PORT = 4200


def get_login_file() -> Path:
    return ensure_secret_file("prefect-login", prefix="vpp:")


def create_server(preferred_port: int = 0, *, temporary: bool) -> tuple[Service, dict[str, str]]:
    """Bind a port, and return the unstarted server and the environment that its clients need.

    A `temporary` server has no UI and no background services, such as the scheduler.
    """
    listener = bind_listener(preferred_port)
    url = get_listener_url(listener)
    login = get_login_file().read_text()
    client_environment = get_no_proxy_environment() | {
        "PREFECT_HOME": str(ensure_home_directory("prefect")),
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_API_AUTH_STRING": login,
    }
    # Without a password and with every origin allowed, any web page could start a flow.
    environment = client_environment | {
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"{url},{url.replace(LOOPBACK, 'localhost')}",
        "PREFECT_SERVER_UI_ENABLED": str(not temporary),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(ensure_home_directory("prefect") / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        # Parts of the UI make the server fetch a catalogue from GitHub, and no setting stops that.
        # With itself as the proxy the fetch fails, and it serves its bundled copy.
        "https_proxy": url,
    }
    database_file = ensure_home_directory("prefect") / "prefect.db"
    if (quoted_path := quote_database_path(database_file)) != str(database_file):
        # Prefect's default URL has the path unquoted.
        environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{quoted_path}"
    if temporary:
        environment["PREFECT_API_BLOCKS_REGISTER_ON_START"] = "false"  # slow, and vpp uses none
    command = [*PYTHON_MODULE, __name__, "temporary" if temporary else "persistent"]
    server = Service(
        "prefect", command, lambda: is_healthy(f"{url}/api/health"), environment, listener
    )
    return server, client_environment


@contextmanager
def run_temporary_server() -> Iterator[Callable[[], None]]:
    """Start a server, name it in the environment, and yield a function that waits for it."""
    # The lock lets one server at a time create or migrate the database.
    with get_home_lock("prefect") as startup_lock:
        server, client_environment = create_server(temporary=True)
        # Links outlive this server, so they name that of `vpp up`, which has the same database.
        client_environment["PREFECT_UI_URL"] = f"http://{LOOPBACK}:{DEFAULT_PORT}"

        def wait_until_ready() -> None:
            server.wait_until_ready()
            startup_lock.release()

        with server.run_in_background(), override_environment(client_environment):
            yield wait_until_ready


def _run_server(listener_descriptor: int, *, temporary: bool) -> None:
    """Do what `prefect server start` does. That command can't take a bound socket."""
    from prefect.server.api.server import create_app

    from tasks.services.asgi import serve_application
    from tasks.services.prefect_database import ensure_database

    ensure_database()
    serve_application(create_app(final=True, webserver_only=temporary), listener_descriptor)


if __name__ == "__main__":
    reduce_garbage_collection()
    _run_server(int(sys.argv[2]), temporary=sys.argv[1] == "temporary")
