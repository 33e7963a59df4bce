"""Uses of Ray's private APIs. Check each before widening Ray's range in pyproject.toml.

Three more are elsewhere: `setproctitle` in tasks/workers/trainable.py, a trial's failure count in
tune_runner.py, and the state of a ray:// client in client_connection.py.
"""

import os
import runpy
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import Any, NamedTuple

from tasks.bootstrap import override_environment, replace_environment
from tasks.compute.worker_launcher import find_worker_script
from tasks.services.service import LOOPBACK
from vpp.errors import InputError

# Tune runs on the cluster when reached over ray://, so these are set there as well as here.
DRIVER_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has the learning curves
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Ctrl-C would look like a finished search
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    # Otherwise Ray, under `uv run`, builds workers' environments from the working directory.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_SCHEDULER_EVENTS": "0",
}
WORKER_ENVIRONMENT = DRIVER_ENVIRONMENT | {
    # Otherwise glibc returns freed tensors to the kernel, causing page faults in each step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
# An actor that requests these resources runs on the head node.
HEAD_NODE_RESOURCES = {"node:__internal_head__": 0.001}


@contextmanager
def configure_ray_driver(environment: Mapping[str, str]) -> Iterator[None]:
    """Apply `environment` to Ray in the block, whether or not Ray was imported earlier."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise InputError(
            "Ray is already initialized in this process, and a flow needs its own connection. "
            "Call ray.shutdown() first, and set RAY_ADDRESS to use an existing cluster."
        )
    try:
        with override_environment(environment, DRIVER_ENVIRONMENT):
            _reload_ray_settings()
            yield
    finally:
        _reload_ray_settings()


@contextmanager
def patch_tune() -> Iterator[None]:
    """In the block, disable two behaviours of Tune that have no setting."""
    from ray.air._internal import usage
    from ray.tune.execution import class_cache

    tag_callbacks, variable_names = usage.tag_callbacks, class_cache.ENV_VARS_TO_PROPAGATE
    # It imports MLflow, for seconds, to classify callbacks for usage reports.
    usage.tag_callbacks = lambda callbacks: False
    # It copies S3 keys to each actor's `env_vars`, which appear on the worker's command line.
    class_cache.ENV_VARS_TO_PROPAGATE = {n for n in variable_names if not n.startswith("AWS_")}
    try:
        yield
    finally:
        usage.tag_callbacks, class_cache.ENV_VARS_TO_PROPAGATE = tag_callbacks, variable_names


@contextmanager
def name_ray_job(name: str, address: str) -> Iterator[dict[str, Any]]:
    """Yield the keywords with which `ray.init(address)`, in the block, creates a job called `name`.

    Over ray://, `ray.init` can't send a `job_config`, so the client's own gets the name.
    """
    from ray import client_builder

    config_class = client_builder.JobConfig
    create_config = partial(config_class, metadata={"job_name": name})
    client_builder.JobConfig = create_config  # type: ignore[assignment,misc]
    try:
        yield {} if "://" in address else {"job_config": create_config()}
    finally:
        client_builder.JobConfig = config_class  # type: ignore[misc]


class HeadNode(NamedTuple):
    address: str
    has_gpu: bool
    start_dashboard: Callable[[], str | None]  # returns its URL, unless it failed
    start_log_monitor: Callable[[], None]  # which forwards workers' output to their drivers


def get_cpu_count() -> int:
    """Return Ray's count of CPUs, but at least 1: it rounds a container's quota down."""
    from ray._private.utils import get_num_cpus

    return max(1, int(get_num_cpus()))


def start_head_node(
    session_root: Path,
    *,
    worker_launcher: Path | None,
    on_raylet_start: Callable[[Popen[bytes]], None],
) -> HeadNode:
    """Start a head node, without the processes that only monitor it. Call this once per process.

    Args:
        session_root: The directory for Ray's sockets and logs.
        worker_launcher: The script that starts each worker, or None for Ray's own.
        on_raylet_start: Receives the raylet's process, before the node is ready.
    """
    import ray
    from ray._private import node as node_module
    from ray._private.ray_constants import PROCESS_TYPE_RAYLET
    from ray._raylet import RAY_INTERNAL_NAMESPACE_PREFIX  # type: ignore[attr-defined]

    base_class = node_module.Node

    class UnmonitoredNode(node_module.Node):
        def skip_process(self, **_: Any) -> None:
            pass

        start_api_server = start_log_monitor = start_monitor = skip_process

        def start_raylet(self, *args: Any, **kwargs: Any) -> None:
            if worker_launcher:
                self._ray_params.setup_worker_path = str(worker_launcher)
            super().start_raylet(*args, **kwargs)
            on_raylet_start(self.all_processes[PROCESS_TYPE_RAYLET][0].process)

    node_module.Node = UnmonitoredNode  # type: ignore[misc]
    ray.init(
        address="local",
        dashboard_host=LOOPBACK,
        log_to_driver=False,
        num_cpus=get_cpu_count(),
        namespace=f"{RAY_INTERNAL_NAMESPACE_PREFIX}vpp",  # omits this process from the list of jobs
        _temp_dir=str(session_root),
    )
    node: Any = ray._private.worker._global_node

    def start_dashboard() -> str | None:
        base_class.start_monitor(node)  # the source of the dashboard's cluster status
        # Given no port, the dashboard binds the first free one from 8265 and reports which.
        base_class.start_api_server(node, include_dashboard=None, raise_on_failure=False)
        return f"http://{node.webui_url}" if node.webui_url else None

    has_gpu = bool(node.get_resource_and_label_spec().num_gpus)
    return HeadNode(
        node.gcs_address, has_gpu, start_dashboard, lambda: base_class.start_log_monitor(node)
    )


def prepare_worker(
    arguments: list[str], environment: Mapping[str, str]
) -> Callable[[], object] | None:
    """Do in this process what Ray's setup_worker.py does, and return the worker's main function.

    `arguments` and `environment` are those of setup_worker.py. Returns None if the worker's runtime
    environment needs more than variables and a working directory.
    """
    from ray._private.runtime_env.context import RuntimeEnvContext
    from ray._private.utils import update_envs
    from ray._private.workers.setup_worker import parser

    options, worker_arguments = parser.parse_known_args(arguments)
    context = RuntimeEnvContext.deserialize(options.serialized_runtime_env_context or "{}")
    match context.command_prefix:
        case ["cd", quoted_directory, "&&"] if context.py_executable == sys.executable:
            os.chdir(*shlex.split(quoted_directory))
        case _:
            return None
    replace_environment(environment)
    update_envs(context.env_vars)
    _reload_ray_settings()
    script = str(find_worker_script(worker_arguments))
    sys.argv = worker_arguments[worker_arguments.index(script) :]
    return lambda: runpy.run_path(script, run_name="__main__")


def get_max_gpu_count() -> int:
    """Return the cluster's GPU count at the autoscaler's limit, or 0 without an autoscaler."""
    import ray

    # As a task, since a ray:// client has no access to the cluster's state.
    return ray.get(ray.remote(num_cpus=0)(_get_autoscaler_limits).remote()).get("GPU", 0)


def _get_autoscaler_limits() -> dict[str, int]:
    from ray._private.state import state  # as Ray Train does

    return state.get_max_resources_from_cluster_config() or {}


def _reload_ray_settings() -> None:
    """Make Ray read again the variables that it caches on import or first use.

    Ray has no public API for this. Without it, a driver that imported Ray earlier would listen on
    every network interface and send another cluster's token.
    """
    from ray._private import ray_constants as constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    constants.ENABLE_RAY_CLUSTER = constants.env_bool(
        constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not constants.IS_WINDOWS_OR_OSX
    )
    constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = constants.env_bool(
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", False
    )
    constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = constants.env_bool(
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True
    )
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
