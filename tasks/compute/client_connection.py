"""Open the driver's connection to Ray, and explain the loss of a ray:// connection."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tasks.compute.ray_internals import WORKER_ENVIRONMENT, name_ray_job
from tasks.retry import RetryPolicy
from tasks.settings import get_settings
from vpp.errors import InputError, RunError

# flows/recovery.py looks for this text in the state of a failed flow run.
CONNECTION_LOST_MESSAGE = "Lost the connection to Ray"


def connect_driver(address: str, job_name: str, source_directory: Path) -> None:
    """Connect to the cluster at `address` under the retry policy, or raise InputError."""
    import ray
    from ray.exceptions import AuthenticationError, RayError

    def init_ray() -> None:
        ray.shutdown()  # after a failed attempt
        with name_ray_job(job_name, address) as job_options:
            ray.init(
                address,
                # As the working directory, it also keeps a user's `tasks.py` off the workers' path.
                runtime_env={"working_dir": str(source_directory), "env_vars": WORKER_ENVIRONMENT},
                logging_level=logging.CRITICAL,
                log_to_driver=False,
                **job_options,
            )

    def is_transient(error: BaseException) -> bool:
        # The process that serves a ray:// client sometimes crashes as it forks: Ray's bug 63202.
        # With "auto", the same error means that this machine has no cluster.
        is_permanent = address == "auto" or isinstance(error, AuthenticationError)
        return isinstance(error, ConnectionError) and not is_permanent

    policy = RetryPolicy(get_settings().vpp_retry_seconds, is_transient, _get_last_line)
    try:
        with _preserve_sigterm_handler():
            policy.call_operation(f"connect to Ray at {address}", init_ray)
    except (ConnectionError, RayError, RuntimeError) as error:
        raise InputError(
            f"Cannot connect to Ray at {address}: {error} Check RAY_ADDRESS."
        ) from error


@contextmanager
def explain_lost_connection(address: str) -> Iterator[None]:
    """Replace an error in the block with a RunError, if the connection to `address` was lost."""
    if not address.startswith("ray://"):
        yield
        return
    from ray.util.client import ray as client

    # Private. Ray reports the loss with many exception types, and may then open a new connection.
    connection = client.get_context().client_worker
    try:
        yield
    except Exception as error:
        if connection.is_connected() and not connection.data_client._in_shutdown:
            raise
        raise RunError(
            f"{CONNECTION_LOST_MESSAGE} at {address}. Either its head node stopped, or the network "
            "was down for over 30 s, after which Ray ends a ray:// client's work. Repeat the run "
            "to resume from its checkpoints. For a long run, use a Prefect worker beside the "
            "cluster: see docs/clusters.md."
        ) from error


def _get_last_line(error: BaseException) -> str:
    """Return the cause of `error`, without the server's traceback that may precede it."""
    return str(error).strip().rpartition("\n")[2]


@contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """Restore the SIGTERM handler through which Prefect cancels a flow: Ray replaces it."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
