"""The servers that `vpp up` leaves running, and the record by which `vpp down` finds them."""

from contextlib import chdir, suppress
from pathlib import Path

import psutil
from pydantic import AliasChoices, Field

from tasks.bootstrap import TELEMETRY_OFF, override_environment
from tasks.services import mlflow_server, prefect_server, ray_head
from tasks.services.deployments import Deployments, create_worker
from tasks.services.proxies import get_socks_proxies
from tasks.services.service import Service
from tasks.settings import get_environment
from tasks.storage import locate_store, resolve_storage_path
from tasks.storage.home import ensure_home_directory, get_home_lock, get_vpp_home
from tasks.storage.leases import ProcessIdentity
from tasks.tracking.relocation import relocate_embedded_database
from tasks.tracking.uris import get_embedded_uri
from vpp.serialization import check_format
from vpp.versioning import VersionedModel

SERVICES = ("prefect", "ray", "mlflow", "worker")
_CONNECTION_PREFIXES = ("PREFECT_API", "RAY_", "MLFLOW_TRACKING")


class Stack(VersionedModel):
    processes: dict[str, ProcessIdentity] = Field(default_factory=dict)
    environment: dict[str, str] = Field(default_factory=dict)  # the variables that clients need
    # Release 0.1.0 wrote this field as "pages".
    uis: dict[str, str] = Field(default={}, validation_alias=AliasChoices("uis", "pages"))

    @property
    def is_running(self) -> bool:
        running = {name for name, owner in self.processes.items() if owner.find_process()}
        return running == set(SERVICES)

    def start_service(self, service: Service) -> None:
        """Start `service` and record it at once, so that `vpp down` can undo a partial start."""
        service.start(detached=True)
        self.processes[service.name] = ProcessIdentity.from_pid(service.process.pid)
        resolve_storage_path(_get_record_file()).write_text(self.model_dump_json())
        _get_record_file().chmod(0o600)  # it holds the passwords


def start_stack(deployments: Deployments) -> Stack:
    """Start the stack unless it is running, register `deployments`, and return its record."""
    with get_home_lock("stack"), override_environment(dict.fromkeys(get_socks_proxies())):
        stack = _load_stack()
        if not stack.is_running:
            _stop_services(stack)
            stack = Stack()
            try:
                _start_services(stack)
            except BaseException:
                _stop_services(stack)
                raise
        deployments.register(stack.environment)
    return stack


def stop_stack() -> list[str]:
    """Stop the stack's services, and return the names of those that were running."""
    with get_home_lock("stack"):
        return _stop_services(_load_stack())


def get_shell_environment() -> dict[str, str | None]:
    """Return the variables that point a shell at the stack. None means unset the variable."""
    stack = _load_stack()
    if stack.is_running:
        return dict(stack.environment)
    # Only variables that still hold a stopped stack's value, so that the user's own values stay.
    current = get_environment()
    stale = {name for name, value in stack.environment.items() if current.get(name) == value}
    changes: dict[str, str | None] = {
        name: None for name in sorted(stale) if name.startswith(_CONNECTION_PREFIXES)
    }
    if "MLFLOW_TRACKING_URI" in stale or "MLFLOW_TRACKING_URI" not in current:
        relocate_embedded_database()
        changes["MLFLOW_TRACKING_URI"] = get_embedded_uri()
    return changes | TELEMETRY_OFF


def _start_services(stack: Stack) -> None:
    # The servers outlive this shell and its working directory, so they get absolute paths and
    # none of an earlier stack's addresses.
    changes: dict[str, str | None] = {
        "VPP_HOME": str(get_vpp_home()),
        "VPP_STORE": str(locate_store()),
    }
    changes |= dict.fromkeys(("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "PREFECT_API_KEY"))

    with (
        override_environment(changes),
        chdir(ensure_home_directory("stack")),
        get_home_lock("prefect"),
    ):
        prefect, prefect_environment = prefect_server.create_server(
            prefect_server.DEFAULT_PORT, temporary=False
        )
        mlflow, mlflow_environment = mlflow_server.create_server(mlflow_server.DEFAULT_PORT)
        ray = ray_head.create_head(ensure_home_directory("stack/ray"))
        stack.start_service(prefect)
        stack.start_service(ray.service)
        runs_url = _prepare_mlflow_database(mlflow_environment["MLFLOW_TRACKING_URI"])
        stack.start_service(mlflow)
        prefect.wait_until_ready()
        mlflow.wait_until_ready()
        ray_address = ray.wait_for_address(restart=stack.start_service)

        prefect_url = prefect_environment["PREFECT_API_URL"].removesuffix("/api")
        mlflow_login = f"user {mlflow_server.USERNAME}, password in"
        stack.uis = {
            "Prefect": f"{prefect_url}  (password in {prefect_server.get_login_file()})",
            "Ray": str(ray.describe_dashboard()),
            "MLflow": f"{mlflow_environment['MLFLOW_TRACKING_URI']}  "
            f"({mlflow_login} {mlflow_server.get_password_file()})",
            "MLflow runs": runs_url,
        }
        stack.environment = (
            TELEMETRY_OFF
            | prefect_environment
            | mlflow_environment
            | ray_head.get_client_environment()
            | {"RAY_ADDRESS": ray_address}
        )
        worker = create_worker(stack.environment)
        stack.start_service(worker)
        worker.wait_until_ready()


def _prepare_mlflow_database(server_url: str) -> str:
    """Create the database and close its abandoned runs. Return the runs' URL on `server_url`."""
    from tasks.tracking import tracker

    relocate_embedded_database()
    client = tracker.create_client()  # under the lock that embedded runs take
    tracker.close_abandoned_runs(client, locate_store())
    return tracker.get_runs_url(server_url, tracker.ensure_experiment(client))


def _stop_services(stack: Stack) -> list[str]:
    running = {name: p for name, owner in stack.processes.items() if (p := owner.find_process())}
    # The worker stops first, so that its flows can still report their final state.
    for names in ({"worker"}, set(running) - {"worker"}):
        processes = [running[name] for name in names if name in running]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        while any(stack.processes[name].find_process() for name in names if name in running):
            psutil.wait_procs(processes, timeout=0.1)
    return list(running)


def _get_record_file() -> Path:
    return ensure_home_directory("stack") / "stack.json"


def _load_stack() -> Stack:
    if not _get_record_file().exists():
        return Stack()
    stack = Stack.model_validate_json(_get_record_file().read_text())
    check_format(stack.format_version, _get_record_file())
    return Stack() if _is_copied_record(stack) else stack


def _is_copied_record(stack: Stack) -> bool:
    """Return whether `stack` belongs to another home that still has its own record."""
    if prefect_home := stack.environment.get("PREFECT_HOME"):
        original_file = Path(prefect_home).parent / _get_record_file().relative_to(get_vpp_home())
        with suppress(OSError):
            is_other_home = not original_file.parent.samefile(_get_record_file().parent)
            return is_other_home and original_file.exists()
    return False
