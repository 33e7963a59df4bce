"""An MLflow server on loopback, behind a password, over the database that embedded runs use.

Usage: python -m tasks.services.mlflow_server LISTENER_DESCRIPTOR
"""

import sys
from pathlib import Path
from secrets import token_hex

from tasks.services.http_probe import is_healthy
from tasks.services.service import PYTHON_MODULE, Service, bind_listener, get_listener_url
from tasks.storage.home import ensure_secret_file
from tasks.tracking.uris import get_embedded_artifact_uri, get_embedded_uri

DEFAULT_PORT = 5000
USERNAME = "vpp"


def get_password_file() -> Path:
    return ensure_secret_file("mlflow-password")


def create_server(preferred_port: int = 0) -> tuple[Service, dict[str, str]]:
    """Bind a port, and return the unstarted server and the environment that its clients need."""
    listener = bind_listener(preferred_port)
    url = get_listener_url(listener)
    # What `mlflow server` passes to its worker. That command can't take a bound socket.
    server_environment = {
        "_MLFLOW_SERVER_FILE_STORE": get_embedded_uri(),
        "_MLFLOW_SERVER_REGISTRY_STORE": get_embedded_uri(),
        "_MLFLOW_SERVER_ARTIFACT_ROOT": get_embedded_artifact_uri(),
        "_MLFLOW_SERVER_BOOT_ID": token_hex(16),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    client_environment = {
        "MLFLOW_TRACKING_URI": url,
        "MLFLOW_TRACKING_USERNAME": USERNAME,
        "MLFLOW_TRACKING_PASSWORD": get_password_file().read_text(),
    }
    command = [*PYTHON_MODULE, __name__]
    server = Service(
        "mlflow", command, lambda: is_healthy(f"{url}/health"), server_environment, listener
    )
    return server, client_environment


def _run_server(listener_descriptor: int) -> None:
    from mlflow.server.fastapi_app import app
    from mlflow.server.handlers import initialize_backend_stores

    from tasks.services.asgi import BasicAuthMiddleware, serve_application

    initialize_backend_stores(get_embedded_uri(), get_embedded_uri(), get_embedded_artifact_uri())
    password = get_password_file().read_text()
    serve_application(BasicAuthMiddleware(app, USERNAME, password), listener_descriptor)


if __name__ == "__main__":
    _run_server(int(sys.argv[1]))
