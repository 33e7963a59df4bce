"""Queries and checks that run on a Ray worker, about its own node."""

from collections.abc import Callable
from typing import Any

import ray

from tasks.storage import LocalPath, StoragePath
from vpp.errors import InputError, RunError


def get_node_id() -> str:
    return ray.get_runtime_context().get_node_id()


def get_gpu_fraction() -> float:
    """Return the fraction of one GPU that Ray assigned to this worker."""
    return ray.get_runtime_context().get_assigned_resources().get("GPU", 0)


def call_and_get_node_id(function: Callable[..., object], *arguments: Any) -> str:
    function(*arguments)
    return get_node_id()


def select_worker_device(require_gpu: bool) -> str:
    """Return "cuda" if Ray assigned this worker a GPU that torch can use, and otherwise "cpu".

    With `require_gpu`, raises RunError instead of returning "cpu".
    """
    if not (require_gpu or ray.get_gpu_ids()):
        return "cpu"
    from vpp.models.devices import explain_missing_gpu  # imports torch

    if not (cause := explain_missing_gpu()):
        return "cuda"
    if require_gpu:
        node_ip = ray.util.get_node_ip_address()
        raise RunError(f"device is 'gpu', but {cause} (on the Ray node at {node_ip}).")
    return "cpu"


def check_store_access(file: StoragePath) -> None:
    """Like `check_file_visible`, but fail within seconds if the store is unreachable."""
    file.check_readable()
    check_file_visible(file)


def check_file_visible(file: StoragePath) -> None:
    """Raise InputError unless this node sees `file`, which the driver wrote to the store.

    Requests are retried, so a trial that starts during a short outage waits for the store.
    """
    if not file.exists():
        advice = (
            "Use an s3:// store, or a directory that every node mounts at the same path"
            if isinstance(file, LocalPath)
            else "Check that AWS_ENDPOINT_URL names the same service on every node"
        )
        node_ip = ray.util.get_node_ip_address()
        raise InputError(f"The Ray node at {node_ip} cannot find {file}. {advice}.")
